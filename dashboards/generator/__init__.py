"""Generates the Grafana dashboards and the alert rules from guardtrace's telemetry names."""
