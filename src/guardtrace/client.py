"""The client that users hold."""

import functools
from collections.abc import Iterable
from typing import Any, Self

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from guardtrace._core.data import Data
from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace._core.evaluation import Environment, Evaluation
from guardtrace._core.files import plan_files
from guardtrace._core.words import SCOPES, STAGES, one_of
from guardtrace._uipath.service import Service
from guardtrace._uipath.settings import load_settings
from guardtrace.checks.validators import AnyCheck, as_check
from guardtrace.errors import ConfigError
from guardtrace.guards.guard import Guard
from guardtrace.guards.plain import enforce_plain
from guardtrace.telemetry.recorder import Recorder
from guardtrace.verdict import Verdict


class GuardrailClient:
    """Evaluates checks. One client may be shared by any number of tasks, loops, threads and forks.

    What is not given is read from the environment at the first request. `timeout` is in seconds, for a
    whole evaluation; by default 30, or 150 with files.
    """

    def __init__(
        self,
        base_url: str | None = None,
        token: str | None = None,
        *,
        client_id: str | None = None,
        client_secret: str | None = None,
        timeout: float | None = None,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
        max_connections: int = 512,
    ) -> None:
        if (
            timeout is not None and not (isinstance(timeout, int | float) and timeout > 0)
        ) or max_connections < 1:
            raise ConfigError("timeout and max_connections must be numbers above zero")
        settings = functools.partial(load_settings, base_url, token, client_id, client_secret)
        self._service = Service(settings, max_connections)
        self.environment = Environment(
            Recorder(tracer_provider, meter_provider), timeout, self._service.tenant, {Service: self._service}
        )

    async def evaluate(
        self,
        check: AnyCheck,
        data: Any,
        *,
        attachments: Any = (),
        scope: str = "agent",
        stage: str = "pre",
        input: Any = None,
    ) -> Verdict:
        """Judge text or a structure, and the attachments. Raises `GuardrailError` if there is no verdict.

        At post, `data` is the output, and `input` is what local rules receive as the input.
        """
        return await self._evaluate(AWAITING, check, data, attachments, scope, stage, input)

    def evaluate_sync(
        self,
        check: AnyCheck,
        data: Any,
        *,
        attachments: Any = (),
        scope: str = "agent",
        stage: str = "pre",
        input: Any = None,
    ) -> Verdict:
        """As `evaluate`, blocking the calling thread."""
        return drive(self._evaluate(BLOCKING, check, data, attachments, scope, stage, input))

    async def enforce(
        self,
        guards: Guard | Iterable[Guard],
        data: Any,
        *,
        attachments: Any = (),
        scope: str = "agent",
        stage: str = "pre",
        input: Any = None,
        tool: str | None = None,
        thread: str | None = None,
    ) -> Any:
        """Apply guards and their actions without LangGraph, and return the data to go on with.

        Raises `GuardrailViolation` if a guard blocks or refuses, and `GuardrailError` if it has no verdict.

        Args:
            guards: One guard or several, such as a policy. Those for another scope or stage are left out.
            data: Text or a structure. At post, the output.
            attachments: The files that go with it.
            scope: `agent`, `llm` or `tool`.
            stage: `pre` or `post`.
            input: At post, what local rules receive as the input.
            tool: At tool scope, the tool's name.
            thread: The conversation's id. Masks keep their placeholders within it.
        """
        return await enforce_plain(
            AWAITING, self.environment, guards, data, attachments, scope, stage, input, tool, thread
        )

    def enforce_sync(
        self,
        guards: Guard | Iterable[Guard],
        data: Any,
        *,
        attachments: Any = (),
        scope: str = "agent",
        stage: str = "pre",
        input: Any = None,
        tool: str | None = None,
        thread: str | None = None,
    ) -> Any:
        """As `enforce`, blocking the calling thread."""
        return drive(
            enforce_plain(
                BLOCKING, self.environment, guards, data, attachments, scope, stage, input, tool, thread
            )
        )

    async def aclose(self) -> None:
        """Close the connections. A later call opens new ones."""
        await self._service.pool.aclose()

    def close(self) -> None:
        """As `aclose`, without waiting."""
        self._service.pool.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _evaluate(
        self, io: Awaiting, check: AnyCheck, data: Any, attachments: Any, scope: str, stage: str, input: Any
    ) -> Verdict:
        check, stage = as_check(check), one_of(stage, STAGES, "stage")
        if not check.remote:
            check.require(stage)
        where = one_of(scope, SCOPES, "scope")
        files = plan_files(
            attachments, check.applies_to, where, tool_files=False, reads_local=check.reads_local_files
        )
        evaluation = Evaluation(self.environment, check, where, stage, Data(data, input, stage), files)
        try:
            await evaluation.run(io)
        finally:
            evaluation.finish()
        if isinstance(evaluation.result, Verdict):
            return evaluation.result
        assert evaluation.result is not None
        raise evaluation.result
