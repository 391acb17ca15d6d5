# Laid over compose.yaml, gives the server a GPU. The host needs NVIDIA's container toolkit.
services:
  tdreduce:
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
