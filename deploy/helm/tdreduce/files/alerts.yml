# Alerts for the job named in each selector. The chart puts its release's job there.
groups:
  - name: tdreduce
    rules:
      - alert: TdreduceDown
        expr: absent(up{job="tdreduce"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No tdreduce replica can be scraped.

      - alert: TdreduceReplicaDown
        expr: up{job="tdreduce"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      # Codes that are the caller's doing, or that mean overload, do not count.
      - alert: TdreduceCallsFailing
        expr: |
          sum by (job) (rate(grpc_server_handled_total{job="tdreduce", grpc_code=~"Unknown|Internal|Unavailable"}[5m]))
            / sum by (job) (rate(grpc_server_handled_total{job="tdreduce"}[5m])) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls fail through the server's fault. Read its error log."

      - alert: TdreduceOverloaded
        expr: |
          sum by (job) (rate(tdreduce_rejections_total{job="tdreduce", reason=~"queue_full|queue_timeout|memory_busy"}[5m]))
            / sum by (job) (rate(grpc_server_handled_total{job="tdreduce"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls are told to retry. Add replicas or memory."

      - alert: TdreduceCallsQueueing
        expr: |
          histogram_quantile(0.9, sum by (job, le) (rate(tdreduce_phase_seconds_bucket{job="tdreduce", phase="queue"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A tenth of calls wait for over a second. Add replicas or memory.

      - alert: TdreduceCallsReset
        expr: increase(tdreduce_resets_total{job="tdreduce", reason="memory_quota"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: gRPC's buffers on {{ $labels.instance }} overflowed, and it reset calls. Some caller sends larger messages than it declares.

      - alert: TdreducePeersStalling
        expr: |
          sum by (job) (rate(tdreduce_rejections_total{job="tdreduce", reason=~"slow_upload|slow_download"}[5m]))
            / sum by (job) (rate(grpc_server_handled_total{job="tdreduce"}[5m])) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls stall past --transfer_timeout. The log has their addresses."

      - alert: TdreduceLoadUnbalanced
        expr: |
          (sum by (job, instance) (rate(grpc_server_started_total{job="tdreduce"}[5m])) > 1)
            / on (job) group_left sum by (job) (rate(grpc_server_started_total{job="tdreduce"}[5m])) > 0.9
            and on (job) sum by (job) (up{job="tdreduce"}) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes nearly all calls. Give clients a name that resolves to every replica."

      # The container's limit is usually 4/3 of the budget.
      - alert: TdreduceMemoryOverBudget
        expr: process_resident_memory_bytes{job="tdreduce"} / tdreduce_memory_limit_bytes{job="tdreduce"} > 1.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value | humanizePercentage }} of --max_memory_mb, and may be killed."

      - alert: TdreduceTokensRefused
        expr: sum by (job) (rate(tdreduce_rejections_total{job="tdreduce", reason="unauthenticated"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls keep arriving with a wrong token or none. The log has their addresses.

      - alert: TdreduceGpuFailed
        expr: tdreduce_gpu_present{job="tdreduce"} > tdreduce_gpu_healthy{job="tdreduce"}
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The GPU of {{ $labels.instance }} is out of use until the server restarts.

      - alert: TdreduceGpuMissing
        expr: tdreduce_gpu_present{job="tdreduce"} == 0 and on (job) tdreduce_gpu_present{job="tdreduce"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} found no GPU, unlike other replicas. Its first log line says why."

      - alert: TdreduceGpuOutOfMemory
        expr: rate(tdreduce_fallbacks_total{job="tdreduce", reason="out_of_memory"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.instance }} keep falling back to the CPU for lack of GPU memory.
