apiVersion: 1
providers:
  - name: Twinseal
    type: file
    options:
      path: /etc/grafana/dashboards
