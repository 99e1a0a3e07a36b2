"""`guardtrace doctor`: finds what is wrong with the settings, the service or the telemetry."""
