{{- if not .Values.server.allowAnonymous }}
{{- if not .Values.server.tokenSecret }}
{{- $name := include "cotenant.tokenSecret" . }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace $name | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
data:
  token: {{ dig "data" "token" (randAlphaNum 43 | b64enc) $existing | quote }}
---
{{- end }}
# The token guards the first two ports, wherever a client is. Nothing else guards the third.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-server
  namespace: {{ .Release.Namespace }}
spec:
  podSelector:
    matchLabels: {{- include "cotenant.selector" (list . "server") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}, {port: 8001}]
    {{- with .Values.server.metricsFrom }}
    - ports: [{port: 8002}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
