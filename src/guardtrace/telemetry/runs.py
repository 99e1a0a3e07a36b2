"""Counts top-level LangChain runs, so that an alert can tell a service without guards from an idle one."""

from contextvars import ContextVar
from typing import Any
from uuid import UUID

import wrapt

from guardtrace.telemetry import names
from guardtrace.telemetry.counts import global_sinks
from guardtrace.telemetry.recorder import harmless


def count_runs() -> None:
    """Begin now, or when the application imports LangChain."""
    wrapt.register_post_import_hook(_install, "langchain_core.tracers.context")


def _install(hooks: Any) -> None:
    from langchain_core.callbacks import BaseCallbackHandler

    class RunCounter(BaseCallbackHandler):
        run_inline = True
        ignore_llm = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

        def on_chain_start(self, *_: Any, parent_run_id: UUID | None = None, **__: Any) -> None:
            if parent_run_id is None:
                with harmless:
                    for sink in global_sinks:
                        sink.record(names.RUNS_METRIC, (), 1, None)

        on_chat_model_start = on_chain_start

    # As the variable's default, the handler is in force in every thread and task.
    counter = ContextVar("guardtrace_run_counter", default=RunCounter())  # noqa: B039
    hooks.register_configure_hook(counter, inheritable=False)
