"""Sets up export from the standard `OTEL_*` variables."""

import os
import threading
from typing import TYPE_CHECKING, Final

from opentelemetry.sdk.resources import Resource

if TYPE_CHECKING:
    from guardtrace.telemetry.export.providers import Telemetry

_SIGNALS: Final = ("TRACES", "METRICS", "LOGS")


def build_providers(service_name: str | None = None, otlp: bool = True) -> "Telemetry":
    """Providers that are not global.

    Args:
        service_name: As for `setup_telemetry`.
        otlp: False exports nothing, whatever the variables say.
    """
    from guardtrace.telemetry.export.providers import Telemetry  # Slow to import, and not always needed.

    resource = Resource.create()
    if service_name and str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": service_name}))
    return Telemetry(resource, {signal: exporter_names(signal) if otlp else [] for signal in _SIGNALS})


def setup_telemetry(service_name: str | None = None) -> "Telemetry":
    """Export traces, metrics and guardtrace's logs by OTLP, and flush them at exit and on SIGTERM.

    This is the only call that sets global providers. Calling it again changes nothing. A provider that is
    already set, as under `uipath run`, stays, and guardtrace's telemetry alone is exported as well.

    Args:
        service_name: Names this service in traces and metrics, unless `OTEL_SERVICE_NAME` does.
    """
    global _installed
    with _lock:
        if _installed is None:
            _installed = build_providers(service_name)
            if not _disabled():
                _installed.make_global()
        return _installed


def exporter_names(signal: str) -> list[str]:
    """The exporters that the variables choose for a signal."""
    chosen = (os.environ.get(f"OTEL_{signal}_EXPORTER", "").strip().lower() or "otlp").split(",")
    return [] if _disabled() else [name for name in map(str.strip, chosen) if name not in ("", "none")]


def _disabled() -> bool:
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


_lock: Final = threading.Lock()
_installed: "Telemetry | None" = None
