global:
  scrape_interval: 60s
  scrape_timeout: 50s
  evaluation_interval: 60s

rule_files: [rules.yml]

scrape_configs:
  # The rule LaketenderExporterDown looks for this job name.
  - job_name: laketender
    static_configs:
      - targets: ["metrics:9464"]
