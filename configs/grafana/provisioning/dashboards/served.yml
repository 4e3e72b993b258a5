apiVersion: 1
providers:
  - name: served
    folder: served
    type: file
    options:
      # Copy the two files of grafana/dashboards here.
      path: /var/lib/grafana/dashboards/served
