"""The export that every contender records into: `setup_telemetry()`, as an application calls it."""

import os
from unittest.mock import patch

from benchmarks.service import Service
from guardtrace import setup_telemetry

_FLUSH_SECONDS = 60


class Telemetry:
    """Samples everything, and posts it as OTLP to the stand-in service, which counts the spans."""

    def __init__(self, service: Service) -> None:
        self._service = service
        # The commands that a section starts export nothing, so the variable does not stay.
        with patch.dict(os.environ, OTEL_EXPORTER_OTLP_ENDPOINT=service.origin):
            self._telemetry = setup_telemetry("benchmarks")

    def flush(self) -> int:
        """Returns how many spans have arrived so far."""
        self._telemetry.flush(_FLUSH_SECONDS)
        return self._service.counts().spans

    def close(self) -> None:
        self._telemetry.shutdown()
