# List every Collector by its own address, never a load balancer's.
- targets: ["127.0.0.1:8889"]
  labels: { job: guardtrace }
- targets: ["127.0.0.1:8890"]
  labels: { job: other-scopes }
- targets: ["127.0.0.1:8888"]
  labels: { job: otelcol }
