route:
  receiver: team
  # Not by model, so that one edit which reaches several is one notification.
  group_by: [alertname, instance, rule, client, profile]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h

receivers:
  - name: team
    webhook_configs:
      - url: http://127.0.0.1:9000/hook
        send_resolved: true
