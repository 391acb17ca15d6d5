image:
  # Where you pushed the image. None is published, so there is no default.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

fullnameOverride: ""

# Unused with autoscaling.
replicaCount: 2

# Requests default to the limits. The server's threads follow the CPU limit, and its
# --max_memory_mb is three quarters of the memory limit, which is required.
resources:
  limits:
    cpu: 2
    memory: 4Gi

gpu:
  # Gives each pod one GPU. Do not list it under resources.
  enabled: false
  resourceName: nvidia.com/gpu
  # True is --device=auto. False is --device=cuda, under which a pod whose GPU fails is restarted.
  cpuFallback: true

tls:
  # A Secret with tls.crt and tls.key. Naming one turns TLS on.
  secretName: ""
  # A Secret with ca.crt. Clients must then present a certificate that it has signed.
  clientCaSecretName: ""

token:
  # A Secret with the bearer token that calls must carry. Clients send it only over TLS, unless they
  # have TDREDUCE_ALLOW_INSECURE_TOKEN=1.
  secretName: ""
  key: token

dataRoot:
  # A volume source, such as {persistentVolumeClaim: {claimName: models}} or a `csi` one. Naming one
  # mounts it read-only, and lets every caller name its files as inputs.
  volume: {}
  # The folder of that volume to mount. Empty means all of it.
  subPath: ""

# A pod's grace period is 5 s more than these two together.
shutdown:
  # How long a pod goes on taking calls while the cluster stops sending them.
  delaySeconds: 5
  # How long calls and streams in flight then have to finish.
  timeoutSeconds: 50

# How often clients reconnect, and so find new pods.
maxConnectionAgeSeconds: 60

# Further server flags, each as --name=value. Those that the values above set are refused.
extraArgs: []

# The ordinary Service. The headless one is always on port 50051.
service:
  type: ClusterIP
  port: 50051
  annotations: {}

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # Of the CPU request, so resources must have a request or a limit for it.
  targetCPUUtilizationPercentage: 60
  # HorizontalPodAutoscaler metrics to use in place of the CPU target.
  metrics: []

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Pods may open no connection, and take them only from these NetworkPolicy peers. An empty list
# admits nobody.
networkPolicy:
  enabled: true
  grpcFrom:
    - podSelector: {}  # The release's namespace.
  metricsFrom:
    - namespaceSelector: {}  # Every namespace.

# These two need the Prometheus Operator. The labels are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# The Deployment's strategy. Empty starts a new pod before it stops an old one. With a GPU it may
# also stop one first, since there may be no GPU to spare.
strategy: {}

# Empty means the namespace's default. Its token is not mounted, since the server has no use for it.
serviceAccountName: ""
# The server's environment, as in a container's `env`.
env: []
# Laid over the pod's runAsNonRoot and RuntimeDefault seccomp profile, field by field.
podSecurityContext: {}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
runtimeClassName: ""
