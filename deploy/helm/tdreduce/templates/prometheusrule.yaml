{{- if .Values.prometheusRule.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tdreduce.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- $job := printf "job=%q" (include "tdreduce.job" .) }}
  {{- .Files.Get "files/alerts.yml" | replace `job="tdreduce"` $job | nindent 2 }}
{{- end }}
