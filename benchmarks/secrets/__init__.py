"""Compares `secrets()` with detect-secrets: `python -m benchmarks.secrets`."""
