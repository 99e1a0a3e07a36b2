"""Reads exported spans back and explains them. Of the library it needs only the telemetry names."""
