{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
  {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "tdreduce.metadata" $ | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "tdreduce.fullname" $ }}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    {{- with .metrics }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: {{ .targetCPUUtilizationPercentage }}
    {{- end }}
  behavior:
    # New pods take no load until clients reconnect (the connection age, plus 10% of jitter) and look
    # the name up (30 s). Growing again before then would overshoot.
    scaleUp:
      policies:
        - type: Percent
          value: 100
          periodSeconds: {{ mulf $.Values.maxConnectionAgeSeconds 1.1 | int | add 30 }}
{{- end }}
{{- end }}
