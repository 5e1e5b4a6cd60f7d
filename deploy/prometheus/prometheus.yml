global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# Compose's DNS gives one address for each container of a service, so scaling needs no change here.
scrape_configs:
  - job_name: stream-bandit-consume
    dns_sd_configs: [{names: [consume], type: A, port: 9100}]
  - job_name: stream-bandit-serve
    dns_sd_configs: [{names: [serve], type: A, port: 8000}]
