{{/* Leaves room for "-headless" in a name of 63 characters. */}}
{{- define "tdreduce.fullname" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "tdreduce.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tdreduce.labels" -}}
{{ include "tdreduce.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Ends with the labels, so that a template can add its own. */}}
{{- define "tdreduce.metadata" -}}
name: {{ include "tdreduce.fullname" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tdreduce.labels" . | nindent 2 }}
{{- end }}

{{/* The Prometheus job, which keeps releases apart in alerts and on the dashboard. */}}
{{- define "tdreduce.job" -}}
{{ .Release.Namespace }}/{{ include "tdreduce.fullname" . }}
{{- end }}

{{/* Three quarters of the memory limit, in MiB. Fails if the server would not fit the limit. */}}
{{- define "tdreduce.maxMemoryMb" -}}
{{- $limit := .Values.resources.limits.memory -}}
{{- $unit := regexFind "[A-Za-z]+$" $limit -}}
{{- $unitBytes := get (dict "M" 1e6 "G" 1e9 "Mi" 1048576 "Gi" 1073741824) $unit -}}
{{- $limitMb := divf (mulf (trimSuffix $unit $limit) $unitBytes) 1048576 | int -}}
{{- $leastMb := .Values.gpu.enabled | ternary 2048 512 -}}
{{- if lt $limitMb $leastMb -}}
  {{- fail (printf "resources.limits.memory is %s; expected at least %dMi" $limit $leastMb) -}}
{{- end -}}
{{- $budget := div (mul $limitMb 3) 4 -}}
{{- range .Values.extraArgs -}}
  {{- if and (hasPrefix "--max_memory_mb=" .) (gt (trimPrefix "--max_memory_mb=" . | int64) $budget) -}}
    {{- fail (printf "extraArgs has %s; expected at most %d, three quarters of resources.limits.memory" . $budget) -}}
  {{- end -}}
{{- end -}}
{{- $budget -}}
{{- end }}

{{/* Fails if a pod would hold a GPU that the server does not use, or lack one that it must. */}}
{{- define "tdreduce.checkGpu" -}}
{{- $gpu := .Values.gpu -}}
{{- if not (or $gpu.enabled $gpu.cpuFallback) -}}
  {{- fail "gpu.cpuFallback is off, but without gpu.enabled the server has only the CPU" -}}
{{- end -}}
{{- if and $gpu.enabled (regexMatch `(^|\.)(amd|intel)\.com/` $gpu.resourceName) -}}
  {{- fail (printf "gpu.resourceName is %s, but the server uses only NVIDIA's GPUs" $gpu.resourceName) -}}
{{- end -}}
{{- range $kind, $amounts := .Values.resources -}}
{{- range $name, $amount := $amounts -}}
  {{- $where := printf "resources.%s has %s: %v" $kind $name $amount -}}
  {{- $isChosen := eq $name $gpu.resourceName -}}
  {{- if or (kindIs "invalid" $amount) (eq (toString $amount) "0") -}}
  {{- else if not $gpu.enabled -}}
    {{- if or $isChosen (regexMatch `^nvidia\.com/|gpu` $name) -}}
      {{- fail (printf "%s, which the server would not use; set gpu.enabled=true and gpu.resourceName=%s instead" $where $name) -}}
    {{- end -}}
  {{- else if $isChosen | ternary (ne (toString $amount) "1") (regexMatch `/(gpu|gpu\.shared|mig-.+)$` $name) -}}
    {{- fail (printf "%s, but the server uses one GPU, and gpu.enabled asks for one %s; name yours in gpu.resourceName alone" $where $gpu.resourceName) -}}
  {{- end -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* [::] is every interface, in a cluster with IPv4, IPv6 or both. */}}
{{- define "tdreduce.args" -}}
- --listen=[::]:50051
- --health_listen=[::]:50052
- --metrics_listen=[::]:9090
- --device={{ .Values.gpu.enabled | ternary (.Values.gpu.cpuFallback | ternary "auto" "cuda") "cpu" }}
- --max_memory_mb={{ include "tdreduce.maxMemoryMb" . }}
- --max_connection_age={{ int .Values.maxConnectionAgeSeconds }}s
- --shutdown_delay={{ int .Values.shutdown.delaySeconds }}s
- --shutdown_timeout={{ int .Values.shutdown.timeoutSeconds }}s
{{- if .Values.tls.secretName }}
- --tls_cert=/etc/tdreduce/tls/tls.crt
- --tls_key=/etc/tdreduce/tls/tls.key
{{- end }}
{{- if .Values.tls.clientCaSecretName }}
- --tls_client_ca=/etc/tdreduce/client-ca/ca.crt
{{- end }}
{{- if .Values.token.secretName }}
- --token_file=/etc/tdreduce/token/token
{{- end }}
{{- if (.Values.dataRoot).volume }}
- --data_root=/data
{{- end }}
{{- range .Values.extraArgs }}
{{- if regexMatch `^--(\w*listen|data_root|device|max_connection_age|shutdown_\w+|tls_\w+|token_file)\b` . }}
  {{- fail (printf "extraArgs has %s, a flag that the chart sets from its other values" .) }}
{{- end }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/* The server copies an array to /tmp when it must read it against its order. */}}
{{- define "tdreduce.volumes" -}}
{{- include "tdreduce.secrets" . }}
{{- with (.Values.dataRoot).volume }}
- name: data
  {{- toYaml . | nindent 2 }}
- name: tmp
  emptyDir: {}
{{- end }}
{{- end }}

{{/* A secret is mounted whole: a subPath would never see a rotation. */}}
{{- define "tdreduce.volumeMounts" -}}
{{- range include "tdreduce.secrets" . | fromYamlArray }}
- {name: {{ .name }}, mountPath: /etc/tdreduce/{{ .name }}, readOnly: true}
{{- end }}
{{- if (.Values.dataRoot).volume }}
- {name: data, mountPath: /data, readOnly: true, subPath: {{ .Values.dataRoot.subPath | default "" | quote }}}
- {name: tmp, mountPath: /tmp}
{{- else if (.Values.dataRoot).subPath }}
  {{- fail "dataRoot.subPath is set, but dataRoot.volume is not" }}
{{- end }}
{{- end }}

{{- define "tdreduce.secrets" -}}
{{- with .Values.tls.secretName }}
- name: tls
  secret:
    secretName: {{ quote . }}
    items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
{{- end }}
{{- with .Values.tls.clientCaSecretName }}
- name: client-ca
  secret:
    secretName: {{ quote . }}
    items: [{key: ca.crt, path: ca.crt}]
{{- end }}
{{- with .Values.token.secretName }}
- name: token
  secret:
    secretName: {{ quote . }}
    items: [{key: {{ quote $.Values.token.key }}, path: token}]
{{- end }}
{{- end }}
