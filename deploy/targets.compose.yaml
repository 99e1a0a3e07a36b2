# compose.yaml mounts this in place of targets.yaml.
- targets: ["collector:8889"]
  labels: { job: guardtrace }
- targets: ["collector:8890"]
  labels: { job: other-scopes }
- targets: ["collector:8888"]
  labels: { job: otelcol }
