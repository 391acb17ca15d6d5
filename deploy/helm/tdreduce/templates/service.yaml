apiVersion: v1
kind: Service
metadata:
  {{- include "tdreduce.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "tdreduce.selectorLabels" . | nindent 4 }}
  ports:
    - name: grpc
      port: {{ .Values.service.port }}
      targetPort: grpc
      appProtocol: {{ empty .Values.tls.secretName | ternary "kubernetes.io/h2c" "tls" }}
---
# Resolves to every ready pod, so that clients can balance each call. Metrics are only here, where
# no service.type can publish them.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tdreduce.fullname" . }}-headless
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tdreduce.labels" . | nindent 4 }}
    app.kubernetes.io/component: headless
spec:
  clusterIP: None
  selector:
    {{- include "tdreduce.selectorLabels" . | nindent 4 }}
  ports:
    - name: grpc
      port: 50051
      targetPort: grpc
      appProtocol: {{ empty .Values.tls.secretName | ternary "kubernetes.io/h2c" "tls" }}
    - name: metrics
      port: 9090
      targetPort: metrics
      appProtocol: http
