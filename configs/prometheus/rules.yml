groups:
  - name: served
    rules:
      - alert: ServedAlarm
        # The last value, so that a daemon which stops answering does not resolve it.
        expr: last_over_time(served_alarm_firing[1d]) == 1
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.rule }} alarm fires for {{ $labels.model }} on {{ $labels.instance }}. `served alarms` names the cause."

      - alert: ServedDown
        expr: up{job="served"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "served on {{ $labels.instance }} does not answer."

      - alert: ServedAlarmJobStalled
        expr: time() - served_alarm_last_success_timestamp_seconds > 3 * served_alarm_interval_seconds
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The alarm job on {{ $labels.instance }} is not running, so a leak would go unseen."

      - alert: ServedNotRecording
        expr: served_recording == 0 or served_collector_success{collector="ledger"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "served on {{ $labels.instance }} cannot use its ledger, and refuses inference."

      - alert: ServedWebhookFailing
        expr: served_notifications_pending > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The webhook of {{ $labels.instance }} is not taking notifications."

      - alert: ServedGpuTooHot
        expr: avg_over_time(served_gpu_throttled{reason="thermal"}[5m]) > 0.5
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} is slowed by heat, which skews timings."
