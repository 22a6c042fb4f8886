# The files in targets/ list each node's `metrics` address. Prometheus reloads them when they change.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - file_sd_configs:
        - files: ["targets/alertmanager*.yml"]

scrape_configs:
  - job_name: twinseal-gateway
    file_sd_configs:
      - files: ["targets/gateway*.yml"]
  - job_name: twinseal-keyserver
    file_sd_configs:
      - files: ["targets/keyserver*.yml"]
