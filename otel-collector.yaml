# For the OpenTelemetry Collector's contrib distribution, 0.165.0:
#
#   otelcol-contrib --config otel-collector.yaml
#
# docs/operations.md lists the GUARDTRACE_* variables and explains the design.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:GUARDTRACE_HOST:-127.0.0.1}:${env:GUARDTRACE_OTLP_GRPC_PORT:-4317}
      http:
        endpoint: ${env:GUARDTRACE_HOST:-127.0.0.1}:${env:GUARDTRACE_OTLP_HTTP_PORT:-4318}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:GUARDTRACE_MEMORY_MIB:-512}

  # The second line of defence. guardtrace records no content, but a span processor or a logging
  # filter in the application can add some. The lists are tested against telemetry/names.py.
  transform/scrub:
    error_mode: propagate # what cannot be scrubbed is refused
    trace_statements:
      - context: span
        conditions: [scope.name == "guardtrace"]
        statements:
          - |-
            keep_keys(span.attributes, [
              "guardrail.name", "guardrail.validator", "guardrail.scope", "guardrail.stage",
              "guardrail.version", "guardrail.mode", "guardrail.subject",
              "guardrail.thread", "uipath.job.key", "uipath.trace.id",
              "guardrail.outcome", "guardrail.skip_reason", "guardrail.action",
              "guardrail.degraded", "guardrail.fallback",
              "guardrail.applies_to", "guardrail.applies_to.source",
              "guardrail.attachments.gate", "guardrail.attachments.offered",
              "guardrail.attachments.gated", "guardrail.attachments.malformed",
              "guardrail.attachments.duplicate", "guardrail.attachments.accepted",
              "guardrail.attachments.rejected", "guardrail.attachments.unanswered",
              "guardrail.attachments.flagged", "guardrail.attachments.inline",
              "guardrail.attachments.names_truncated", "guardrail.attachments.unsupported_type",
              "guardrail.attachments.rejected_ids", "guardrail.attachments.reused",
              "guardrail.attachments.withheld",
              "guardrail.requests", "guardrail.input.length",
              "guardrail.request.attachments", "guardrail.request.attempt",
              "guardrail.error.allowed", "error.type", "http.response.status_code",
              "openinference.span.kind", "gen_ai.operation.name"
            ])
          - set(span.events, nil)
          - set(span.status.message, "") where span.status.message != span.attributes["error.type"]
    metric_statements:
      - context: datapoint
        conditions: [scope.name == "guardtrace"]
        statements:
          - |-
            keep_keys(datapoint.attributes, [
              "guardrail.name", "guardrail.validator", "guardrail.scope", "guardrail.stage",
              "guardrail.version", "guardrail.mode", "guardrail.subject",
              "guardrail.skip_reason", "guardrail.telemetry.kind",
              "guardrail.outcome", "guardrail.action", "guardrail.degraded", "guardrail.fallback",
              "guardrail.attachments.gate", "guardrail.attachment.status",
              "guardrail.error.allowed", "error.type"
            ])
      - context: exemplar
        conditions: [scope.name == "guardtrace"]
        statements:
          - keep_keys(exemplar.filtered_attributes, [])
    log_statements:
      - context: log
        conditions: [scope.name == "guardtrace"]
        statements:
          - keep_keys(log.attributes, ["guardrail.name"])

  filter/ours:
    metric_conditions:
      - scope.name != "guardtrace"
      # An application's own MeterProvider holds a copy of what setup_telemetry() exports.
      - scope.attributes["guardtrace.copy"] == true
  filter/others:
    metric_conditions: [scope.name == "guardtrace"]

  # For applications whose own MeterProvider sends running totals. Deltas pass through.
  cumulative_to_delta:

  # Makes every process of a service add to the same series.
  transform/fleet:
    error_mode: propagate
    metric_statements:
      - context: datapoint
        statements:
          - set(datapoint.attributes["service.name"], resource.attributes["service.name"])
          # The exporter adds a delta only if it starts at the instant when the last one ended.
          # Processes overlap and their clocks differ, so all deltas get the same instant.
          # (delta_to_cumulative drops late points, and keeps a series' first exemplar for ever.)
          - set(datapoint.start_time_unix_nano, 1)
          - set(datapoint.time_unix_nano, 1)
      - context: scope
        statements:
          - set(scope.version, "")
          - set(scope.schema_url, "")
          - keep_keys(scope.attributes, [])
      - context: resource
        statements:
          - keep_keys(resource.attributes, [])

exporters:
  otlp_grpc/jaeger:
    endpoint: ${env:GUARDTRACE_JAEGER_ENDPOINT:-127.0.0.1:14317}
    tls:
      insecure: ${env:GUARDTRACE_JAEGER_INSECURE:-true}
    retry_on_failure:
      initial_interval: 1s
      max_elapsed_time: 0s # never give up
    # No batch processor comes before this queue, so a span is on disk before its sender gets a reply.
    sending_queue:
      storage: file_storage
      sizer: items
      queue_size: 1000000

  prometheus/guardtrace:
    endpoint: ${env:GUARDTRACE_HOST:-127.0.0.1}:${env:GUARDTRACE_METRICS_PORT:-8889}
    enable_open_metrics: true # carries the exemplars
    without_scope_info: true
    # A series never starts again from zero: it does not expire, and each start of the Collector
    # gets a new label. Otherwise one fallback before a restart and one after would look like one.
    metric_expiration: 876000h
    # Linux gives a new id at each read. Parsing it as YAML takes off its newline.
    const_labels: "${yaml:collector_run: ${file:${env:GUARDTRACE_RUN_ID_FILE:-/proc/sys/kernel/random/uuid}}}"
    sending_queue:
      num_consumers: 1 # the exporter's addition is not atomic
      block_on_overflow: true

  prometheus/others:
    endpoint: ${env:GUARDTRACE_HOST:-127.0.0.1}:${env:GUARDTRACE_OTHER_METRICS_PORT:-8890}
    enable_open_metrics: true

  # One line a record, on standard output.
  debug/logs:
    verbosity: normal
    use_internal_logger: false

extensions:
  health_check:
    endpoint: ${env:GUARDTRACE_HOST:-127.0.0.1}:${env:GUARDTRACE_HEALTH_PORT:-13133}
  file_storage:
    directory: ${env:GUARDTRACE_QUEUE_DIR:-./.otelcol-queue}
    create_directory: true

service:
  extensions: [health_check, file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, transform/scrub]
      exporters: [otlp_grpc/jaeger]
    metrics/guardtrace:
      receivers: [otlp]
      processors: [memory_limiter, filter/ours, cumulative_to_delta, transform/scrub, transform/fleet]
      exporters: [prometheus/guardtrace]
    metrics/others:
      receivers: [otlp]
      processors: [memory_limiter, filter/others]
      exporters: [prometheus/others]
    logs:
      receivers: [otlp]
      processors: [memory_limiter, transform/scrub]
      exporters: [debug/logs]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:GUARDTRACE_HOST:-127.0.0.1}
                port: ${env:GUARDTRACE_SELF_METRICS_PORT:-8888}
