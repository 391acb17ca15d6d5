{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
  {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
{{- $target := dict "type" "Utilization" "averageUtilization" .targetCPUUtilizationPercentage }}
{{- $metrics := .metrics | default (list (dict "type" "Resource" "resource" (dict "name" "cpu" "target" $target))) }}
{{- /* Utilization is a share of the request, which defaults to the limit. */}}
{{- range $metrics }}
  {{- $source := .resource | default .containerResource | default dict }}
  {{- if and (eq (dig "target" "type" "" $source) "Utilization") (eq (dig "container" "server" $source) "server") }}
    {{- $request := dig "requests" $source.name (dig "limits" $source.name 0 $.Values.resources) $.Values.resources }}
    {{- if not (regexMatch "[1-9]" (toString $request)) }}
      {{- fail (printf "autoscaling follows the utilization of %s, and would never scale without resources.requests.%s" $source.name $source.name) }}
    {{- end }}
  {{- end }}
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
    {{- toYaml $metrics | nindent 4 }}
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
