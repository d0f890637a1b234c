# Prometheus alert rules. They expect a scrape job named cuzk, on each daemon's status port.
groups:
  - name: cuzk
    rules:
      - alert: CuzkUnreachable
        expr: up{job="cuzk"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "cuzk on {{ $labels.instance }} does not answer."
      - alert: CuzkDown
        expr: cuzk_health{state="down"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "cuzk on {{ $labels.instance }} can take no jobs. Its /health says why."
      - alert: CuzkDegraded
        expr: cuzk_health_reason{reason!~"starting|draining"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "cuzk on {{ $labels.instance }} needs attention: {{ $labels.reason }}."
      - alert: CuzkKeyGone
        expr: cuzk_usable_keys == 0 and max_over_time(cuzk_usable_keys[1d]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "cuzk on {{ $labels.instance }} can no longer prove {{ $labels.proof_kind }}."
      - alert: CuzkPostFailed
        expr: increase(cuzk_job_failures_total{proof_kind=~".*_post"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A {{ $labels.proof_kind }} failed on {{ $labels.instance }}: {{ $labels.cause }}."
      - alert: CuzkSealingFailed
        expr: increase(cuzk_job_failures_total{proof_kind!~".*_post"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.proof_kind }} failed on {{ $labels.instance }}: {{ $labels.cause }}."
      - alert: CuzkJobIsOld
        expr: cuzk_oldest_job_seconds > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job on {{ $labels.instance }} is over half an hour old."
      - alert: CuzkRedoesWork
        expr: increase(cuzk_partition_retries_total[1h]) > 2
        labels: {severity: warning}
        annotations:
          summary: "Partitions on {{ $labels.instance }} have had to be proved again. A card may be failing."
      - alert: CuzkRestarts
        expr: resets(cuzk_uptime_seconds[1h]) > 2
        labels: {severity: warning}
        annotations:
          summary: "cuzk on {{ $labels.instance }} keeps restarting."
