{{/* For objects outside the release's namespace. */}}
{{- define "cotenant.globalName" -}}
{{ .Release.Namespace }}-{{ .Release.Name }}
{{- end }}

{{/* Takes the root and a component's name. */}}
{{- define "cotenant.selector" -}}
app.kubernetes.io/name: cotenant
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "cotenant.image" -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The Secret with the clients' token. Empty if they need none. */}}
{{- define "cotenant.tokenSecret" -}}
{{ .Values.server.tokenSecret | default (ternary "" (print .Release.Name "-token") (not (empty .Values.server.allowAnonymous))) }}
{{- end }}

{{- define "cotenant.podSecurity" -}}
runAsNonRoot: true
runAsUser: {{ int64 .Values.server.user }}
runAsGroup: {{ int64 .Values.server.group }}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "cotenant.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* The servers' configuration file: the user's, over what the chart needs. */}}
{{- define "cotenant.config" -}}
{{- $config := dict "training" (dict "group" (toString (int64 .Values.server.group))) }}
{{- /* A Pod that is stopping gets new connections until every proxy has heard of it. */}}
{{- $_ := set $config "server" (dict "unready_delay_s" 5) }}
{{- $devices := list }}
{{- range until (int .Values.gpu.count) }}
{{- $devices = append $devices (dict "kind" "cuda" "index" .) }}
{{- end }}
{{- $_ = set $config "devices" ($devices | default (list (dict "kind" "cpu"))) }}
{{- if or .Values.server.config.models .Values.server.config.pipelines }}
{{- fail "server.config: list models as ModelServices, not here" }}
{{- end }}
{{- toYaml (mergeOverwrite $config (deepCopy .Values.server.config)) }}
{{- end }}
