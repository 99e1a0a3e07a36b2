"""The only code that touches OpenTelemetry. It accepts content-free facts only."""
