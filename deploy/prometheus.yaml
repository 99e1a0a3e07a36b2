#   prometheus --config.file deploy/prometheus.yaml --enable-feature exemplar-storage \
#     --web.listen-address 127.0.0.1:9090

global:
  scrape_interval: 10s # also the most that a Collector's restart can lose
  evaluation_interval: 10s

rule_files:
  - ../dashboards/alerts.yaml

scrape_configs:
  - job_name: collectors
    honor_labels: true # other scopes' metrics bring their own job and instance
    file_sd_configs:
      - files: [targets.yaml]
