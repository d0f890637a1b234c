# For `promtool test rules`: every rule fires for the host "bad", and none for the host "good".
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="cuzk",instance="good"}', values: 1x10 0 1x20}
      - {series: 'up{job="cuzk",instance="bad"}', values: 1x10 0x20}
      - {series: 'cuzk_health{state="down",instance="good"}', values: 1 1 0x30}
      - {series: 'cuzk_health{state="down",instance="bad"}', values: 1x30}
      - {series: 'cuzk_health_reason{reason="starting",instance="good"}', values: 1x30}
      - {series: 'cuzk_health_reason{reason="card_full",instance="bad"}', values: 1x30}
      - {series: 'cuzk_usable_keys{proof_kind="porep_c2",instance="good"}', values: 0x30}
      - {series: 'cuzk_usable_keys{proof_kind="window_post",instance="bad"}', values: 1x10 0x20}
      - {series: 'cuzk_job_failures_total{proof_kind="window_post",instance="good"}', values: 3x30}
      - {series: 'cuzk_job_failures_total{proof_kind="window_post",instance="bad"}', values: 0x20 1x10}
      - {series: 'cuzk_job_failures_total{proof_kind="snap_update",instance="bad"}', values: 0x20 1x10}
      - {series: 'cuzk_oldest_job_seconds{instance="good"}', values: 90x30}
      - {series: 'cuzk_oldest_job_seconds{instance="bad"}', values: 900+60x30}
      - {series: 'cuzk_partition_retries_total{instance="good"}', values: 0x20 1x10}
      - {series: 'cuzk_partition_retries_total{instance="bad"}', values: 0+1x30}
      - {series: 'cuzk_uptime_seconds{instance="good"}', values: 600+60x10 0+60x20}
      - {series: 'cuzk_uptime_seconds{instance="bad"}', values: 9 1 9 1 9 1 9+60x24}
    promql_expr_test:
      - expr: count by (instance) (count by (instance, alertname) (ALERTS{alertstate="firing"}))
        eval_time: 30m
        exp_samples:
          - {labels: '{instance="bad"}', value: 9}
