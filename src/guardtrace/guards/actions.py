"""What a guard does about a violation."""

import functools
import inspect
import logging
import uuid
from abc import abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, Final, Protocol

from uipath.core.guardrails import GuardrailValidationResult, GuardrailValidationResultType
from uipath.platform import guardrails as uipath
from uipath.platform.guardrails import GuardrailAction, LoggingSeverityLevel

from guardtrace._core.check import Check
from guardtrace._core.payload import Parts, fields_of, parsed
from guardtrace._core.words import as_list
from guardtrace.errors import ConfigError, GuardrailViolation
from guardtrace.guards.cache import BoundedCache
from guardtrace.guards.request import Host, Request
from guardtrace.telemetry.facts import ActionKind
from guardtrace.telemetry.recorder import logger
from guardtrace.verdict import Finding, Verdict


class Judge(Protocol):
    async def __call__(self, check: Check, value: Any, text: str | None, *, blocks: bool) -> Verdict | None:
        """Ask a check about other data at the same place. `text` is what the data was parsed from."""
        ...


@dataclass(frozen=True, slots=True, repr=False)
class MaskedFile:
    """A document that gives way to its masked text. The findings lie in its own text, of this length."""

    text: str
    findings: tuple[Finding, ...]
    length: int


@dataclass(frozen=True, slots=True, repr=False)
class Firing:
    """A violation, and where it happened."""

    check: Check
    verdict: Verdict
    request: Request
    host: Host
    judge: Judge
    recalled: bool
    """Whether the verdict is the one from before a pause."""
    located: dict[int, tuple[Finding, ...]]
    """Filled by a mask: what it replaced in each piece."""
    masked_files: dict[str, MaskedFile]
    """Filled by a mask, by each file's key."""
    length: int
    """For a mask, the characters of the data as text."""

    @property
    def data(self) -> Any:
        return self.request.value

    def blocked(self, title: str | None = None, detail: str | None = None) -> GuardrailViolation:
        return GuardrailViolation(
            title or f"Guardrail {self.check.name!r} blocked the run",
            detail or f"violation at {self.request.scope} scope, {self.request.stage} stage",
            self.verdict,
            self.request.scope,
            self.request.stage,
            self.request.tool,
        )


class Action:
    """`apply` returns the data to go on with: `firing.data` itself if nothing changed."""

    kind: ClassVar[ActionKind]

    @functools.cached_property
    def identity(self) -> str:
        """The same for two actions only if they do the same."""
        return repr(self)

    @abstractmethod
    async def apply(self, firing: Firing) -> Any: ...


@dataclass(frozen=True)
class BlockAction(Action):
    """Raise `GuardrailViolation`.

    Args:
        title: The error's title. By default it names the guardrail.
        detail: The error's detail. By default it gives the scope and stage.
    """

    kind: ClassVar[ActionKind] = "block"
    title: str | None = None
    detail: str | None = None

    async def apply(self, firing: Firing) -> Any:
        raise firing.blocked(self.title, self.detail)


@dataclass(frozen=True)
class RefuseAction(Action):
    """Answer with a message, and end the turn normally. Where an output has no place for one, block.

    At tool scope, the model gets the message as an error result, and may try something else.

    Args:
        message: What to say.
        retries: How often a refused answer is asked for again, with feedback, before the message is given.
    """

    kind: ClassVar[ActionKind] = "refuse"
    message: str
    retries: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.message, str) or not self.message.strip():
            raise ConfigError("RefuseAction needs a message")
        if type(self.retries) is not int or self.retries < 0:
            raise ConfigError("RefuseAction's retries must be a whole number, zero or more")
        _refusal_texts.put(self.message, True, len(self.message))

    async def apply(self, firing: Firing) -> Any:
        violation = firing.blocked(detail=self.message)
        violation.refusal, violation.retries = self.message, self.retries
        raise violation  # A form that has a place for the message catches this.


_refusal_texts: Final = BoundedCache()


def is_refusal_text(text: str) -> bool:
    """Whether this is the message of a `RefuseAction`. It is the author's own text, so it is not judged."""
    return len(text) < 10_000 and _refusal_texts.get(text) is not None


@dataclass(frozen=True)
class LogAction(Action):
    """Log to the `guardtrace` logger and go on. Neither the data nor the judge's reason is logged.

    Args:
        severity_level: A `LoggingSeverityLevel`, or a level of `logging`.
        message: Logged in place of the word "violation".
    """

    kind: ClassVar[ActionKind] = "log"
    severity_level: int = LoggingSeverityLevel.WARNING
    message: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.severity_level, int):
            raise ConfigError("severity_level must be a LoggingSeverityLevel, or a level of `logging`")

    async def apply(self, firing: Firing) -> Any:
        logger.log(
            int(self.severity_level),
            "Guardrail %r at %s scope, %s stage: %s (trace %s)",
            firing.check.name,
            firing.request.scope,
            firing.request.stage,
            self.message or "violation",
            firing.verdict.trace_id or "none",
        )
        return firing.data


@dataclass(frozen=True)
class FilterAction(Action):
    """Remove fields by path, such as `user.email` or `rows[*].ssn`.

    Args:
        fields: Removed at either stage.
        input_fields: Removed at pre.
        output_fields: Removed at post.
    """

    kind: ClassVar[ActionKind] = "filter"
    fields: Sequence[str] = ()
    input_fields: Sequence[str] = ()
    output_fields: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (self.fields or self.input_fields or self.output_fields):
            raise ConfigError("FilterAction needs a field to remove")

    async def apply(self, firing: Firing) -> Any:
        staged = self.input_fields if firing.request.stage == "pre" else self.output_fields
        paths = [path.replace("[*]", ".").split(".") for path in as_list(self.fields) + as_list(staged)]
        if not paths:
            return firing.data
        pieces = [parsed(piece) for piece in pieces_of(firing.data)]
        if not any(isinstance(piece, list | tuple) or fields_of(piece) is not None for piece in pieces):
            raise firing.blocked(detail="the data is plain text, from which no field can be filtered")
        filtered = pieces
        for path in paths:
            filtered = [_without(piece, [key for key in path if key]) for piece in filtered]
        originals = pieces_of(firing.data)
        return with_pieces(
            firing.data,
            [
                new if new is not old else raw
                for new, old, raw in zip(filtered, pieces, originals, strict=True)
            ],
        )


@dataclass(frozen=True)
class CustomAction(Action):
    """Runs a user's `handle_validation_result` on each piece of the data; what it returns replaces that."""

    kind: ClassVar[ActionKind] = "custom"
    handler: Any

    @functools.cached_property
    def identity(self) -> str:
        return uuid.uuid4().hex

    async def apply(self, firing: Firing) -> Any:
        verdict = firing.verdict
        result = GuardrailValidationResult(
            result=GuardrailValidationResultType.VALIDATION_FAILED,
            reason=verdict.reason,
            flaggedAttachmentIds=[f.id for f in verdict.files if f.id and f.status == "flagged"] or None,
        )
        pieces = []
        acting = _acting.set(verdict.reason)
        try:
            for piece in pieces_of(firing.data) or [""]:
                new = self.handler.handle_validation_result(result, copied(piece), firing.check.name)
                if inspect.iscoroutine(new):
                    new = await firing.host.io.run_user_coroutine(new)
                pieces.append(piece if new is None else new)
        except uipath.GuardrailBlockException as block:
            violation = firing.blocked()
            violation.title = block.title  # Not in the message, since these may quote the data.
            violation.detail = violation.detail if block.detail == verdict.reason else block.detail
        else:
            return with_pieces(firing.data, pieces[: len(pieces_of(firing.data))])
        finally:
            _acting.reset(acting)
        raise violation


def _without_reason(record: logging.LogRecord) -> bool:
    """uipath-platform's `LogAction` prints the reason, also where a subclass calls it."""
    if reason := _acting.get():
        record.msg, record.args = record.getMessage().replace(reason, "violation"), ()
    return True


_acting: Final[ContextVar[str]] = ContextVar("guardtrace_reason", default="")
logging.getLogger(uipath.LogAction.__module__).addFilter(_without_reason)


def as_action(action: Action | GuardrailAction) -> Action:
    """uipath-platform's own block and log actions become ours, since theirs print the judge's reason."""
    if isinstance(action, Action):
        return action
    handling = getattr(type(action), "handle_validation_result", None)
    if isinstance(action, uipath.BlockAction) and handling is uipath.BlockAction.handle_validation_result:
        return BlockAction(action.title, action.detail)
    if isinstance(action, uipath.LogAction) and handling is uipath.LogAction.handle_validation_result:
        return LogAction(action.severity_level, action.message)
    if isinstance(action, type) or not hasattr(action, "handle_validation_result"):
        raise ConfigError(
            "an action is an object such as BlockAction(), or one with handle_validation_result"
        )
    return CustomAction(action)


def pieces_of(data: Any) -> Sequence[Any]:
    return data.values if isinstance(data, Parts) else (data,)


def with_pieces(data: Any, pieces: Sequence[Any]) -> Any:
    """The data with these pieces; `data` itself if they are its own."""
    if all(new is old for new, old in zip(pieces, pieces_of(data), strict=True)):
        return data
    return data.replace(pieces) if isinstance(data, Parts) else pieces[0]


def _without(value: Any, path: list[str]) -> Any:
    """A copy without the field, or `value` itself if it has none. A path runs through every list it meets."""
    if isinstance(value, list | tuple):
        items = [_without(item, path) for item in value]
        return (
            value if all(new is old for new, old in zip(items, value, strict=True)) else _like(value, items)
        )
    fields = fields_of(value)
    if fields is None or not path:
        return value
    kept = {key: item for key, item in fields.items() if key != ".".join(path)}
    if path[0] in kept:
        kept[path[0]] = _without(kept[path[0]], path[1:])
    unchanged = len(kept) == len(fields) and kept.get(path[0]) is fields.get(path[0])
    return value if unchanged else kept


def _like(original: Sequence[Any], items: list[Any]) -> Sequence[Any]:
    return tuple(items) if isinstance(original, tuple) else items


def copied(value: Any) -> Any:
    """Keeps whoever edits dicts and lists in place from changing another's. Other objects are shared."""
    copies: dict[int, Any] = {}
    pending = [root := [value]]
    while pending:  # No recursion, since the data may be very deep or hold itself.
        container: Any = pending.pop()
        for key, item in container.items() if type(container) is dict else enumerate(container):
            if type(item) in (dict, list):
                if id(item) not in copies:
                    pending.append(copies.setdefault(id(item), item.copy()))
                container[key] = copies[id(item)]
    return root[0]
