"""The client that users hold."""

import functools
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from typing import Any, Self

import httpx
from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from guardtrace._core.check import Check
from guardtrace._core.data import Data
from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace._core.evaluation import TEXT_SECONDS, Environment, Evaluation
from guardtrace._core.files import plan_files
from guardtrace._core.words import SCOPES, STAGES, one_of
from guardtrace._uipath.borrowed import Borrowed
from guardtrace._uipath.bulk import Bulk
from guardtrace._uipath.pii_detection import PiiDetection
from guardtrace._uipath.pool import Pool
from guardtrace._uipath.service import Service
from guardtrace._uipath.settings import load_settings
from guardtrace.checks.remote import RemoteCheck
from guardtrace.checks.validators import AnyCheck, as_check
from guardtrace.conversation.enforce import enforce
from guardtrace.errors import ConfigError, GuardrailError
from guardtrace.guards.guard import Guard
from guardtrace.telemetry.recorder import Recorder
from guardtrace.verdict import Scope, Stage, Verdict


class GuardrailClient:
    """Evaluates checks. One client may be shared by any number of tasks, loops, threads and forks.

    Its callers share its connections, its token, and what it learns of rate limits and outages, so make one
    and keep it. A deep copy is the same client. What is not given is read from the environment at first use.

    Args:
        base_url: The tenant's address, which ends in `/{organization}/{tenant}`; by default `UIPATH_URL`.
        token: A user's or a personal access token; by default `UIPATH_ACCESS_TOKEN`.
        client_id: An external application's id, with which tokens are fetched and renewed. If that fails,
            or the service refuses those tokens, `token` is used.
        client_secret: That application's secret.
        timeout: Seconds for a whole evaluation, with its waits and retries; by default 30, or 150 with files.
            By default, finding names locally adds a second for each 500 characters.
        tracer_provider: Where spans go; by default the global provider.
        meter_provider: Where metrics go; by default the global provider.
        max_connections: How many each event loop may open. Further calls wait, within their timeout.
        http_client: An `httpx.AsyncClient` to send through, for client certificates, SOCKS or a mock
            transport. Its proxies, certificates and limits apply; its timeouts, `auth` and redirects do
            not. It serves sync calls too, and is yours to close.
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
        http_client: httpx.AsyncClient | None = None,
    ) -> None:
        if (
            timeout is not None and not (isinstance(timeout, int | float) and timeout > 0)
        ) or max_connections < 1:
            raise ConfigError("timeout and max_connections must be numbers above zero")
        self._max_connections = max_connections
        transport = Pool(max_connections) if http_client is None else Borrowed(http_client)
        self._service = Service(
            functools.partial(load_settings, base_url, token, client_id, client_secret), transport
        )
        self._pii_detection = PiiDetection(self._service.settings, transport)
        self.environment = Environment(
            Recorder(tracer_provider, meter_provider),
            timeout,
            self._service.tenant,
            {Service: self._service, PiiDetection: self._pii_detection},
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

        Args:
            check: What to ask, such as `llm_judge(...)` or `pii(...)`, or a validator of uipath-platform.
            data: Text or a structure. At post, the output.
            attachments: The files that go with it: a list, or a mapping by id.
            scope: `agent`, `llm` or `tool`. It labels the span; at tool scope no files are sent.
            stage: `pre` or `post`.
            input: At post, what local rules receive as the input.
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

    def evaluate_many(
        self,
        check: AnyCheck,
        items: Iterable[Any] | AsyncIterable[Any],
        *,
        scope: str = "agent",
        stage: str = "pre",
        concurrency: int = 64,
    ) -> AsyncGenerator[Verdict | GuardrailError, None]:
        """Yield a `Verdict` or a `GuardrailError` for each item, in the items' order.

        Items are read only as there is room for them, so they may be endless, and none spends its timeout
        in a long queue. Only a verdict that passed is true.

        Args:
            check: What to ask of each item.
            items: Texts or structures, from any iterable, sync or async.
            scope: `agent`, `llm` or `tool`.
            stage: `pre` or `post`.
            concurrency: The most to judge at once. It is never above `max_connections`, and falls under
                a rate limit.
        """
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable | AsyncIterable):
            raise ConfigError("items must be an iterable of texts or structures; for one, use evaluate")
        if not (isinstance(concurrency, int) and concurrency > 0):
            raise ConfigError("concurrency must be a whole number above zero")
        asked = _read_arguments(check, scope, stage)[0]
        return Bulk(
            functools.partial(self.evaluate, asked, scope=scope, stage=stage),
            min(concurrency, self._max_connections),
            self._service if isinstance(asked, RemoteCheck) else None,
            self.environment.timeout or TEXT_SECONDS,
        ).results(items)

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
        return await enforce(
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
            enforce(BLOCKING, self.environment, guards, data, attachments, scope, stage, input, tool, thread)
        )

    async def aclose(self) -> None:
        """Close the connections, except those of an `http_client`. A later call opens new ones."""
        self._pii_detection.breaker.stop()
        await self._service.aclose()

    def close(self) -> None:
        """As `aclose`, without waiting."""
        self._pii_detection.breaker.stop()
        self._service.close()

    def __deepcopy__(self, memo: object) -> Self:
        return self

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
        check, where, stage = _read_arguments(check, scope, stage)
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


def _read_arguments(given: AnyCheck, scope: str, stage: str) -> tuple[Check, Scope, Stage]:
    check, when = as_check(given), one_of(stage, STAGES, "stage")
    if not check.remote:
        check.require(when)
    return check, one_of(scope, SCOPES, "scope"), when
