# For `promtool test rules`. Samples are a minute apart. In each case the first hour is just short
# of the alert, and the second is past it.
rule_files:
  - ../../deploy/helm/tdreduce/files/alerts.yml

tests:
  - name: one replica goes, then the other, while another job stays up
    interval: 1m
    input_series:
      - {series: 'up{job="tdreduce", instance="a"}', values: 1x60 0x60}
      - {series: 'up{job="tdreduce", instance="b"}', values: 1x90 stale}
      - {series: 'up{job="other", instance="c"}', values: 1x120}
    alert_rule_test:
      - {alertname: TdreduceReplicaDown, eval_time: 63m, exp_alerts: []}
      - alertname: TdreduceReplicaDown
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, job: tdreduce, instance: a}
            exp_annotations: {summary: a cannot be scraped.}
      - {alertname: TdreduceDown, eval_time: 90m, exp_alerts: []}
      - alertname: TdreduceDown
        eval_time: 95m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No tdreduce replica can be scraped.}

  - name: the server's faults count, and the caller's do not
    interval: 1m
    input_series:
      - {series: 'grpc_server_handled_total{job="tdreduce", grpc_code="OK"}', values: 0+480x120}
      - {series: 'grpc_server_handled_total{job="tdreduce", grpc_code="InvalidArgument"}', values: 0+500x120}
      - {series: 'grpc_server_handled_total{job="tdreduce", grpc_code="Internal"}', values: 0+9x60 560+20x60}
    alert_rule_test:
      - {alertname: TdreduceCallsFailing, eval_time: 1h, exp_alerts: []}
      - alertname: TdreduceCallsFailing
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: critical, job: tdreduce}
            exp_annotations: {summary: 2% of calls fail through the server's fault. Read its error log.}

  - name: overload counts, and a call past a limit does not
    interval: 1m
    input_series:
      - {series: 'grpc_server_handled_total{job="tdreduce"}', values: 0+1000x120}
      - {series: 'tdreduce_rejections_total{job="tdreduce", reason="over_limit"}', values: 0+500x120}
      - {series: 'tdreduce_rejections_total{job="tdreduce", reason="queue_full"}', values: 0+40x60 2500+100x60}
    alert_rule_test:
      - {alertname: TdreduceOverloaded, eval_time: 1h, exp_alerts: []}
      - alertname: TdreduceOverloaded
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, job: tdreduce}
            exp_annotations: {summary: 10% of calls are told to retry. Add replicas or memory.}

  - name: waiting counts, and computing does not
    interval: 1m
    input_series:
      - {series: 'tdreduce_phase_seconds_bucket{job="tdreduce", phase="queue", le="1"}', values: 0+95x60 5780+80x60}
      - {series: 'tdreduce_phase_seconds_bucket{job="tdreduce", phase="queue", le="2.5"}', values: 0+100x120}
      - {series: 'tdreduce_phase_seconds_bucket{job="tdreduce", phase="queue", le="+Inf"}', values: 0+100x120}
      - {series: 'tdreduce_phase_seconds_bucket{job="tdreduce", phase="compute", le="1"}', values: 0x120}
      - {series: 'tdreduce_phase_seconds_bucket{job="tdreduce", phase="compute", le="2.5"}', values: 0+100x120}
      - {series: 'tdreduce_phase_seconds_bucket{job="tdreduce", phase="compute", le="+Inf"}', values: 0+100x120}
    alert_rule_test:
      - {alertname: TdreduceCallsQueueing, eval_time: 1h, exp_alerts: []}
      - alertname: TdreduceCallsQueueing
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, job: tdreduce}
            exp_annotations: {summary: A tenth of calls wait for over a second. Add replicas or memory.}

  - name: a reset of a bystander counts, and a sender that leaves does not
    interval: 1m
    input_series:
      - {series: 'tdreduce_resets_total{job="tdreduce", instance="a", reason="broken_upload"}', values: 0+1x120}
      - {series: 'tdreduce_resets_total{job="tdreduce", instance="a", reason="memory_quota"}', values: 0x110 1x10}
    alert_rule_test:
      - {alertname: TdreduceCallsReset, eval_time: 1h, exp_alerts: []}
      - alertname: TdreduceCallsReset
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, job: tdreduce, instance: a, reason: memory_quota}
            exp_annotations: {summary: "gRPC's buffers on a overflowed, and it reset calls. Some caller sends larger messages than it declares."}

  - name: stalls count, and overload does not
    interval: 1m
    input_series:
      - {series: 'grpc_server_handled_total{job="tdreduce"}', values: 0+1000x120}
      - {series: 'tdreduce_rejections_total{job="tdreduce", reason="queue_full"}', values: 0+500x120}
      - {series: 'tdreduce_rejections_total{job="tdreduce", reason="slow_upload"}', values: 0+9x60 560+20x60}
    alert_rule_test:
      - {alertname: TdreducePeersStalling, eval_time: 1h, exp_alerts: []}
      - alertname: TdreducePeersStalling
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, job: tdreduce}
            exp_annotations: {summary: 2% of calls stall past --transfer_timeout. The log has their addresses.}

  - name: traffic sticks to one of two replicas
    interval: 1m
    input_series:
      - {series: 'up{job="tdreduce", instance="a"}', values: 1x120}
      - {series: 'up{job="tdreduce", instance="b"}', values: 1x120}
      - {series: 'grpc_server_started_total{job="tdreduce", instance="a"}', values: 0+600x120}
      - {series: 'grpc_server_started_total{job="tdreduce", instance="b"}', values: 0+100x60 6000x60}
    alert_rule_test:
      - {alertname: TdreduceLoadUnbalanced, eval_time: 1h, exp_alerts: []}
      - alertname: TdreduceLoadUnbalanced
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, job: tdreduce, instance: a}
            exp_annotations: {summary: a takes nearly all calls. Give clients a name that resolves to every replica.}

  - name: neither a lone replica nor a trickle of calls is unbalanced
    interval: 1m
    input_series:
      - {series: 'up{job="tdreduce", instance="a"}', values: 1x120}
      - {series: 'up{job="tdreduce", instance="b"}', values: 0x60 1x60}
      - {series: 'grpc_server_started_total{job="tdreduce", instance="a"}', values: 0+600x60 36010+10x60}
    alert_rule_test:
      - {alertname: TdreduceLoadUnbalanced, eval_time: 1h, exp_alerts: []}
      - {alertname: TdreduceLoadUnbalanced, eval_time: 2h, exp_alerts: []}

  - name: resident memory nears the container's limit
    interval: 1m
    input_series:
      - {series: 'tdreduce_memory_limit_bytes{job="tdreduce", instance="a"}', values: 1000x120}
      - {series: 'process_resident_memory_bytes{job="tdreduce", instance="a"}', values: 1150x60 1250x60}
    alert_rule_test:
      - {alertname: TdreduceMemoryOverBudget, eval_time: 1h, exp_alerts: []}
      - alertname: TdreduceMemoryOverBudget
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, job: tdreduce, instance: a}
            exp_annotations: {summary: "a holds 125% of --max_memory_mb, and may be killed."}

  - name: a client keeps an old token
    interval: 1m
    input_series:
      - {series: 'tdreduce_rejections_total{job="tdreduce", reason="unauthenticated"}', values: 0+5x60 310+10x60}
      - {series: 'tdreduce_rejections_total{job="tdreduce", reason="queue_full"}', values: 0+100x120}
    alert_rule_test:
      - {alertname: TdreduceTokensRefused, eval_time: 1h, exp_alerts: []}
      - alertname: TdreduceTokensRefused
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, job: tdreduce}
            exp_annotations: {summary: Calls keep arriving with a wrong token or none. The log has their addresses.}

  - name: a GPU fails, beside a replica that has none
    interval: 1m
    input_series:
      - {series: 'tdreduce_gpu_present{job="tdreduce", instance="a"}', values: 1x120}
      - {series: 'tdreduce_gpu_healthy{job="tdreduce", instance="a"}', values: 1x60 0x60}
      - {series: 'tdreduce_gpu_present{job="tdreduce", instance="b"}', values: 0x120}
      - {series: 'tdreduce_gpu_healthy{job="tdreduce", instance="b"}', values: 0x120}
    alert_rule_test:
      - {alertname: TdreduceGpuFailed, eval_time: 1h, exp_alerts: []}
      - alertname: TdreduceGpuFailed
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, job: tdreduce, instance: a}
            exp_annotations: {summary: The GPU of a is out of use until the server restarts.}

  - name: replicas move to GPUs, and one finds none
    interval: 1m
    input_series:
      - {series: 'tdreduce_gpu_present{job="tdreduce", instance="a"}', values: 0x60 1x60}
      - {series: 'tdreduce_gpu_present{job="tdreduce", instance="b"}', values: 0x120}
    alert_rule_test:
      - {alertname: TdreduceGpuMissing, eval_time: 1h, exp_alerts: []}
      - alertname: TdreduceGpuMissing
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, job: tdreduce, instance: b}
            exp_annotations: {summary: "b found no GPU, unlike other replicas. Its first log line says why."}

  - name: one call is too large for the GPU, and later many
    interval: 1m
    input_series:
      - {series: 'tdreduce_fallbacks_total{job="tdreduce", instance="a", reason="out_of_memory"}', values: 0x57 1x2 2+1x60}
    alert_rule_test:
      - {alertname: TdreduceGpuOutOfMemory, eval_time: 1h, exp_alerts: []}
      - alertname: TdreduceGpuOutOfMemory
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, job: tdreduce, instance: a, reason: out_of_memory}
            exp_annotations: {summary: Calls to a keep falling back to the CPU for lack of GPU memory.}
