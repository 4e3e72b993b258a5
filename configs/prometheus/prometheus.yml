global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # Add a target for each box. The rules and dashboards tell them apart by `instance`.
  - job_name: served
    static_configs:
      - targets: ["127.0.0.1:8080"]
    # Where served has api_keys:
    # authorization:
    #   credentials_file: /etc/prometheus/served-key
