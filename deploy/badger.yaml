# Keeps Jaeger's traces on disk for a week. It goes on top of the main file:
#
#   OTEL_TRACES_SAMPLER=always_off jaeger --config deploy/jaeger.yaml --config deploy/badger.yaml

exporters:
  jaeger_storage_exporter:
    trace_storage: disk

extensions:
  jaeger_storage:
    backends:
      disk:
        badger:
          ephemeral: false
          directories:
            keys: ${env:JAEGER_DATA_DIR:-./.jaeger-data}
            values: ${env:JAEGER_DATA_DIR:-./.jaeger-data}
          ttl:
            spans: 168h
  jaeger_query:
    storage:
      traces: disk
