apiVersion: v2
name: tdreduce
description: A stateless gRPC service that reduces tensors and TensorDicts
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"  # For gRPC probes.
