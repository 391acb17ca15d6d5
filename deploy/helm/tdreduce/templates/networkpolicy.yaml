{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tdreduce.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tdreduce.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # Probes need no rule, since a pod's node can always reach it. A rule without peers would admit
  # everyone, so it is left out.
  ingress:
    {{- with .Values.networkPolicy.grpcFrom }}
    - ports: [{port: 50051}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with .Values.networkPolicy.metricsFrom }}
    - ports: [{port: 9090}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
