# promtool test rules rules.test.yml
rule_files:
  - rules.yml

tests:
  - name: an alarm fires at once, outlasts a silent daemon, and resolves with its gauge
    interval: 1m
    input_series:
      - series: served_alarm_firing{instance="box", rule="jump", model="m"}
        values: 0 1 stale _x20 0
    alert_rule_test:
      - { eval_time: 0m, alertname: ServedAlarm, exp_alerts: [] }
      - eval_time: 1m
        alertname: ServedAlarm
        exp_alerts: &jump
          - exp_labels: { instance: box, rule: jump, model: m, severity: warning }
            exp_annotations: { summary: "The jump alarm fires for m on box. `served alarms` names the cause." }
      - { eval_time: 20m, alertname: ServedAlarm, exp_alerts: *jump }
      - { eval_time: 24m, alertname: ServedAlarm, exp_alerts: [] }

  - name: a restart is not an outage, and two minutes are
    interval: 1m
    input_series:
      - series: up{job="served", instance="box"}
        values: 1 0 1 0 0 0
    alert_rule_test:
      - { eval_time: 1m, alertname: ServedDown, exp_alerts: [] }
      - eval_time: 5m
        alertname: ServedDown
        exp_alerts:
          - exp_labels: { job: served, instance: box, severity: critical }
            exp_annotations: { summary: "served on box does not answer." }

  - name: the alarm job stalls
    interval: 1m
    input_series:
      - series: served_alarm_last_success_timestamp_seconds{instance="box"}
        values: 0+60x10 600x10
      - series: served_alarm_interval_seconds{instance="box"}
        values: 60x21
    alert_rule_test:
      - { eval_time: 12m, alertname: ServedAlarmJobStalled, exp_alerts: [] }
      - eval_time: 17m
        alertname: ServedAlarmJobStalled
        exp_alerts:
          - exp_labels: { instance: box, severity: critical }
            exp_annotations: { summary: "The alarm job on box is not running, so a leak would go unseen." }

  - name: the ledger, the webhook and the GPU fail after five minutes
    interval: 1m
    input_series:
      - series: served_recording{instance="box"}
        values: 1x4 0x20
      - series: served_notifications_pending{instance="box"}
        values: 0x4 2x20
      - series: served_gpu_throttled{instance="box", gpu="0", reason="thermal"}
        values: 0x4 1x20
    alert_rule_test:
      - { eval_time: 4m, alertname: ServedNotRecording, exp_alerts: [] }
      - { eval_time: 10m, alertname: ServedWebhookFailing, exp_alerts: [] }
      - { eval_time: 5m, alertname: ServedGpuTooHot, exp_alerts: [] }
      - eval_time: 7m
        alertname: ServedNotRecording
        exp_alerts:
          - exp_labels: { instance: box, severity: critical }
            exp_annotations: { summary: "served on box cannot use its ledger, and refuses inference." }
      - eval_time: 21m
        alertname: ServedWebhookFailing
        exp_alerts:
          - exp_labels: { instance: box, severity: warning }
            exp_annotations: { summary: "The webhook of box is not taking notifications." }
      - eval_time: 10m
        alertname: ServedGpuTooHot
        exp_alerts:
          - exp_labels: { instance: box, gpu: "0", reason: thermal, severity: warning }
            exp_annotations: { summary: "GPU 0 on box is slowed by heat, which skews timings." }
