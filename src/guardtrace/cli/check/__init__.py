"""`guardtrace check`: tries guardrails on sample data and reports their verdicts. No action runs."""
