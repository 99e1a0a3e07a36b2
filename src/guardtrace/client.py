"""The client that users hold."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any, Final, Self, TypeVar, get_args

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from guardtrace.attachments import plan_files
from guardtrace.checks import AnyCheck, Check, LocalCheck, as_check
from guardtrace.errors import ConfigError, GuardrailError
from guardtrace.evaluation import Evaluation
from guardtrace.loops import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.payload import Parts, to_text, to_text_quickly
from guardtrace.service.api import Service
from guardtrace.service.settings import load_settings
from guardtrace.telemetry.recorder import Recorder
from guardtrace.verdict import Scope, Stage, Verdict

Word = TypeVar("Word", bound=str)
SCOPES: Final[tuple[Scope, ...]] = get_args(Scope)
STAGES: Final[tuple[Stage, ...]] = get_args(Stage)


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
        self._timeout = timeout
        self._service = Service(settings, max_connections)
        self._recorder = Recorder(tracer_provider, meter_provider)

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
        if isinstance(check, LocalCheck):
            require_stage(check, stage)
        evaluation = self._begin(check, one_of(scope, SCOPES, "scope"), stage, attachments)
        try:
            await self._decide(io, evaluation, Data(data, input, stage))
        finally:
            evaluation.finish()
        if isinstance(evaluation.result, Verdict):
            return evaluation.result
        assert evaluation.result is not None
        raise evaluation.result

    def _begin(
        self, check: Check, scope: Scope, stage: Stage, attachments: Any, tool_files: bool = False
    ) -> Evaluation:
        files = plan_files(attachments, check.applies_to, scope, tool_files)
        return Evaluation(self._recorder, check, scope, stage, files)

    async def _decide(
        self, io: Awaiting, evaluation: Evaluation, data: "Data", fail_fast: bool = False
    ) -> None:
        """Leave a verdict or an error in `evaluation.result`."""
        try:
            if isinstance(evaluation.check, LocalCheck):
                await evaluation.apply_rules(io, await data.arguments(io), await data.length(io))
            else:
                await io.run(evaluation.ask(self._service, await data.text(io), self._timeout, fail_fast))
        except GuardrailError as error:
            evaluation.fail(error)


class Data:
    """The data under evaluation, written out once however many checks read it.

    `text` is for a value that was parsed from text: the service then judges what was really written.
    """

    __slots__ = ("_input", "_source", "_stage", "_text", "value")

    def __init__(self, value: Any, input: Any, stage: Stage, text: str | None = None) -> None:
        self.value = value
        self._input = input
        self._stage = stage
        self._source = value if text is None else text
        self._text: str | None = None

    async def text(self, io: Awaiting) -> str:
        if self._text is None:
            self._text = to_text_quickly(self._source)
        if self._text is None:
            self._text = await io.offload(to_text, self._source)
        return self._text

    async def length(self, io: Awaiting) -> int:
        """Local rules take any object, so one that cannot be written out counts as empty."""
        try:
            return len(await self.text(io))
        except ConfigError:
            return 0

    async def arguments(self, io: Awaiting) -> tuple[Any, ...]:
        """What local rules receive. They see the pieces of messages as one text."""
        value = await self.text(io) if isinstance(self.value, Parts) else self.value
        if self._stage == "pre":
            return (value,)
        return to_text(self._input) if isinstance(self._input, Parts) else self._input, value


def one_of(value: object, allowed: tuple[Word, ...], what: str) -> Word:
    """Read a word or one of uipath's enums, in any letter case."""
    word = str(value.value if isinstance(value, Enum) else value).lower()
    if word not in allowed:
        raise ConfigError(f"{what} must be one of {', '.join(allowed)}")
    return allowed[allowed.index(word)]


def require_stage(check: Check, stage: Stage) -> None:
    if stage not in check.stages:
        hint = "; a rule of (input) runs at pre, one of (input, output) at post" * isinstance(
            check, LocalCheck
        )
        raise ConfigError(f"guardrail {check.name!r} cannot run at {stage}, only at {check.stages[0]}{hint}")


_SETTINGS: Final = ("UIPATH_URL", "UIPATH_ACCESS_TOKEN", "UNATTENDED_USER_ACCESS_TOKEN")
_default: tuple[list[str | None], GuardrailClient] | None = None
_stand_in: GuardrailClient | None = None


def default_client() -> GuardrailClient:
    """The client of guards that were given none. It is made anew when the URL or token variable changes."""
    global _default
    if _stand_in is not None:
        return _stand_in
    settings = [os.environ.get(name) for name in _SETTINGS]
    if _default is None or _default[0] != settings:
        _default = settings, GuardrailClient()
    return _default[1]


@contextmanager
def replace_default_client(client: GuardrailClient) -> Iterator[None]:
    """Make guards without a client use this one, in every thread, as a test needs."""
    global _stand_in
    previous, _stand_in = _stand_in, client
    try:
        yield
    finally:
        _stand_in = previous
