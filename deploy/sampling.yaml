# Keeps a share of clean traces and every span that tells of trouble. It goes on top of the main file:
#
#   otelcol-contrib --config otel-collector.yaml --config deploy/sampling.yaml
#
# Each span is decided on alone. A tail sampler decides once for a whole trace, and so loses a
# fallback that comes after its wait is over.

processors:
  transform/keep_trouble:
    error_mode: propagate
    trace_statements:
      - context: span
        conditions: [scope.name == "guardtrace"]
        statements:
          - |-
            set(span.attributes["sampling.priority"], 1) where
              span.attributes["guardrail.degraded"] == true
              or span.attributes["error.type"] != nil
              or span.attributes["guardrail.outcome"] == "violated"
              or span.attributes["guardrail.skip_reason"] == "off"
              or span.attributes["guardrail.requests"] > 1
              or span.end_time_unix_nano - span.start_time_unix_nano > 5000000000
              or span.name == "guardrail.fallback"
              or span.name == "guardrail.malformed"

  # By a hash of the trace id, so all Collectors keep the same traces.
  probabilistic_sampler:
    sampling_percentage: ${env:GUARDTRACE_SAMPLE_PERCENT:-10}

service:
  pipelines:
    traces:
      processors: [memory_limiter, transform/keep_trouble, probabilistic_sampler, transform/scrub]
