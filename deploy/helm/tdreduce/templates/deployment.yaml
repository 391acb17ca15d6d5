{{- include "tdreduce.checkGpu" . }}
{{- $volumes := include "tdreduce.volumes" . | fromYamlArray }}
{{- $resources := deepCopy .Values.resources }}
{{- $tolerations := .Values.tolerations }}
{{- if .Values.gpu.enabled }}
  {{- $_ := set $resources.limits .Values.gpu.resourceName 1 }}
  {{- $tolerations = append $tolerations (dict "key" .Values.gpu.resourceName "operator" "Exists" "effect" "NoSchedule") }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tdreduce.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  # gRPC clients look a name up at most every 30 s. A faster rollout could leave them with only the
  # addresses of pods that are gone.
  minReadySeconds: 30
  strategy:
    {{- with .Values.strategy }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: {{ .Values.gpu.enabled | ternary 1 0 }}
    {{- end }}
  selector:
    matchLabels:
      {{- include "tdreduce.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "tdreduce.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.timeoutSeconds 5 }}
      # The user is the image's, or the one that the platform assigns.
      securityContext:
        {{- $security := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
        {{- range $field, $value := .Values.podSecurityContext }}
          {{- $_ := set $security $field $value }}
        {{- end }}
        {{- toYaml $security | nindent 8 }}
      containers:
        - name: server
          {{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository }}
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "tdreduce.args" . | nindent 12 }}
          {{- with .Values.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9090}
          # Probes speak no TLS, so they have a port of their own. Start-up may include the driver
          # compiling the kernels for a GPU that the image has no machine code for.
          startupProbe:
            grpc: {port: 50052}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            grpc: {port: 50052}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            grpc: {port: 50052}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources:
            {{- toYaml $resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with include "tdreduce.volumeMounts" . | fromYamlArray }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- $optional := pick .Values "imagePullSecrets" "serviceAccountName" "nodeSelector" "affinity" "topologySpreadConstraints" "priorityClassName" "runtimeClassName" }}
      {{- range $field, $value := merge (dict "volumes" $volumes "tolerations" $tolerations) $optional }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
