"""The way from the `guardtrace` logger to the export."""

import logging
from collections.abc import Callable

from opentelemetry._logs import SeverityNumber
from opentelemetry.sdk._logs import LoggerProvider, LogRecordProcessor, ReadableLogRecord, ReadWriteLogRecord

from guardtrace.telemetry import names


class Bridge(logging.Handler):
    """Exports our own log records alone: other libraries' may hold content."""

    def __init__(self, provider: LoggerProvider) -> None:
        super().__init__()
        self._logger = provider.get_logger(names.SCOPE)

    def emit(self, record: logging.LogRecord) -> None:
        self._logger.emit(
            timestamp=int(record.created * 1e9),
            severity_number=SeverityNumber(min(max(record.levelno // 10, 0), 5) * 4 + 1),
            severity_text=record.levelname,
            body=record.getMessage(),
        )
        # Having this handler would otherwise silence the terminal of a program that set up no logging.
        alone = logging.getLogger(names.SCOPE).handlers == [self] and not logging.getLogger().handlers
        if alone and logging.lastResort and record.levelno >= logging.lastResort.level:
            logging.lastResort.handle(record)


class Processor(LogRecordProcessor):
    """Hands each record to `keep`. `flush` exports what is held, within so many milliseconds."""

    def __init__(self, keep: Callable[[ReadableLogRecord], None], flush: Callable[..., bool]) -> None:
        self._keep = keep
        self._flush = flush

    def on_emit(self, log_record: ReadWriteLogRecord) -> None:
        assert log_record.resource is not None
        self._keep(
            ReadableLogRecord(log_record.log_record, log_record.resource, log_record.instrumentation_scope)
        )

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self._flush(timeout_millis)

    def shutdown(self, timeout_millis: float = 0) -> None:  # The SDK passes this since 1.46.
        self._flush()
