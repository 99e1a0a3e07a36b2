"""The OTLP export behind `setup_telemetry`.

The SDK's exporters give a batch up after ten seconds and do not say whether a retry could help, and its
spans and instruments cost more than the rest of an evaluation. So guardtrace encodes its own telemetry
directly, and holds all that is encoded until a receiver has taken it.
"""
