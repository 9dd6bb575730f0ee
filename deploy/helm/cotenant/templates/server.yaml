{{- $gpus := int .Values.gpu.count }}
{{- $tokenSecret := include "cotenant.tokenSecret" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-server
  namespace: {{ .Release.Namespace }}
data:
  cotenant.yaml: |
    {{- include "cotenant.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-server
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cotenant.selector" (list . "server") | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "cotenant.selector" (list . "server") | nindent 6 }}
  # A server hands its models over before it stops, to nodes that must have had time to report.
  minReadySeconds: {{ int .Values.server.leaseSeconds }}
  template:
    metadata:
      labels: {{- include "cotenant.selector" (list . "server") | nindent 8 }}
      annotations:
        cotenant.dev/config: {{ include "cotenant.config" . | sha256sum | quote }}
    spec:
      serviceAccountName: {{ .Release.Name }}-server
      nodeSelector:
        {{ .Values.nodeLabel.key }}: {{ .Values.nodeLabel.value | toString | quote }}
      tolerations: {{ toJson .Values.server.tolerations }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      {{- with .Values.server.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      terminationGracePeriodSeconds: {{ add .Values.server.handoverSeconds 60 }}
      enableServiceLinks: false
      {{- if $gpus }}
      {{- with .Values.gpu.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      # MPS and NVML name a job's processes by their ids on the host.
      hostPID: true
      {{- end }}
      securityContext: {{- include "cotenant.podSecurity" . | nindent 8 }}
      initContainers:
        # The kubelet makes the host's folder as root's.
        - name: own-folder
          {{- include "cotenant.image" . | nindent 10 }}
          command:
            - install
            - --directory
            - --owner={{ int64 .Values.server.user }}
            - --group={{ int64 .Values.server.group }}
            - --mode=0750
            - /run/cotenant
            - /run/cotenant/shm
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER]}
          volumeMounts:
            - {name: node, mountPath: /run/cotenant}
      containers:
        - name: server
          {{- include "cotenant.image" . | nindent 10 }}
          command: [cotenant, serve, /etc/cotenant/cotenant.yaml]
          args:
            - {{ printf "--host=%s" .Values.server.host | quote }}
            - --http-port=8000
            - --grpc-port=8001
            - --metrics-port=8002
            - --socket=/run/cotenant/jobs.sock
            - --node=$(NODE_NAME)
            - --node-address=$(POD_IP)
            - --node-models=/models
            - --node-period={{ .Values.server.periodSeconds }}
            - --node-lease={{ int .Values.server.leaseSeconds }}
            - --node-handover={{ .Values.server.handoverSeconds }}
            - --node-smoothing={{ .Values.jobs.smoothingSeconds }}
            - --starved-after={{ .Values.jobs.starvedAfterSeconds }}
            - --starved-below={{ .Values.jobs.starvedBelow }}
            {{- if $tokenSecret }}
            - --token-file=/var/run/secrets/cotenant/token
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: COTENANT_CACHE, value: /tmp/cache}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          {{- $resources := deepCopy .Values.server.resources }}
          {{- if $gpus }}
          {{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" $gpus)) }}
          {{- end }}
          resources: {{ toJson $resources }}
          securityContext: {{- include "cotenant.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/cotenant, readOnly: true}
            - {name: models, mountPath: /models, readOnly: true}
            - {name: node, mountPath: /run/cotenant}
            - {name: scratch, mountPath: /tmp}
            {{- if $gpus }}
            - {name: node, mountPath: /dev/shm, subPath: shm}
            {{- end }}
            {{- if $tokenSecret }}
            - {name: token, mountPath: /var/run/secrets/cotenant, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}-server}}
        - {name: node, hostPath: {path: {{ quote .Values.jobs.hostFolder }}, type: DirectoryOrCreate}}
        - {name: scratch, emptyDir: {}}
        - name: models
          {{- with .Values.models.volume }}
          {{- toYaml . | nindent 10 }}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ quote .Values.models.claim }}, readOnly: true}
          {{- end }}
        {{- with $tokenSecret }}
        - {name: token, secret: {secretName: {{ quote . }}}}
        {{- end }}
