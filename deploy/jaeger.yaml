# Jaeger v2 in one process, with traces in memory. The variable stops it from tracing itself.
#
#   OTEL_TRACES_SAMPLER=always_off jaeger --config deploy/jaeger.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:JAEGER_HOST:-127.0.0.1}:${env:JAEGER_OTLP_PORT:-14317} # 4317 is the Collector's

exporters:
  jaeger_storage_exporter:
    trace_storage: traces

extensions:
  jaeger_storage:
    backends:
      traces:
        memory:
          max_traces: 100000
  jaeger_query:
    storage:
      traces: traces
    http:
      endpoint: ${env:JAEGER_HOST:-127.0.0.1}:${env:JAEGER_HTTP_PORT:-16686}
    grpc:
      endpoint: 127.0.0.1:${env:JAEGER_GRPC_PORT:-16685}

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none
