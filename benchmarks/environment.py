"""Keeps a run on loopback, whatever the shell that started it has set."""

import os


def isolate() -> None:
    for name in list(os.environ):
        if name.startswith(("UIPATH_", "UNATTENDED_", "OTEL_", "LANGSMITH_", "LANGCHAIN_")) or (
            name.upper().endswith("_PROXY")
        ):
            del os.environ[name]
    os.environ["UIPATH_TELEMETRY_ENABLED"] = "false"
