"""Guards as decorators. The scope follows from what is decorated, and the original is left as it was."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, NamedTuple, TypedDict, TypeVar, Unpack, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from uipath.platform.guardrails import GuardrailAction, PIIDetectionEntity

from guardtrace import checks
from guardtrace.client import GuardrailClient
from guardtrace.errors import ConfigError
from guardtrace.guards.actions import Action
from guardtrace.guards.guard import Guard, OnDegraded, Policy, Streaming, require_one_way_to_stream
from guardtrace.langgraph._chat_call import decorated_call
from guardtrace.langgraph._compat.views import view
from guardtrace.langgraph._fields import RUNNABLE_RESULTS
from guardtrace.langgraph._functions import guard_function
from guardtrace.langgraph._graph.attach import guard_builder, guard_graph
from guardtrace.langgraph._graph.guarded_graph import GuardedGraph
from guardtrace.langgraph._models import guarded_model_class, require_streaming
from guardtrace.langgraph._runnables import GuardedRunnable, inside_wrappers, stands_for_a_model, with_retry
from guardtrace.langgraph._tools import guarded_tool_class
from guardtrace.langgraph._version_check import require_working_version
from guardtrace.telemetry.facts import Mode
from guardtrace.verdict import Scope

T = TypeVar("T")
_STACK: Final = "__guardtrace_stack__"


class Options(TypedDict, total=False):
    """What every decorator takes: the check's `name` and `description`, a `client`, and `Guard`'s options."""

    action: Action | GuardrailAction
    name: str
    description: str
    stage: str
    enabled_for_evals: bool
    on_error: Policy
    on_degraded: OnDegraded
    tool_files: bool
    stream: Streaming
    holdback: int
    run_in_parallel: bool
    mode: Mode | Callable[[], str]
    sample: float
    timeout: float
    client: GuardrailClient


class _Stack(NamedTuple):
    """Marks a guarded class or function. `functools.wraps` copies it to others, so it says whose it is."""

    guarded: Any
    plain: Any
    guards: tuple[Guard, ...]


class Decorator:
    def __init__(self, *guards: Guard) -> None:
        self._guards = guards
        self._class_for = functools.cache(self._make_class)  # A factory may be called for every request.

    def __call__(self, target: T) -> T:
        require_working_version()
        return cast(T, inside_wrappers(target, self._guarded))

    def _guarded(self, target: Any) -> Any:
        if isinstance(target, BaseChatModel | BaseTool):
            self._require("tool" if isinstance(target, BaseTool) else "llm", target)
            return view(self._class_for(type(target)), target)
        if isinstance(target, CompiledStateGraph | StateGraph):
            self._require("agent", target)
            if isinstance(target, StateGraph):
                return guard_builder(target, self)
            return guard_graph(*self._stacked(target))
        if isinstance(target, type) and issubclass(target, BaseChatModel | BaseTool):
            return self._class_for(target)
        if stands_for_a_model(target):
            self._require("llm", target)
            return GuardedRunnable(target, functools.partial(decorated_call, self._guards))
        if callable(target) and not isinstance(target, (*RUNNABLE_RESULTS, type)):
            plain, guards = self._stacked(target)
            return _marked(guard_function(plain, guards, Decorator(*guards)), plain, guards)
        raise ConfigError(
            f"cannot guard a {type(target).__name__}: decorate a tool, a chat model, a graph or a function, "
            "and build any chain from the result"
        )

    def _stacked(self, target: Any) -> tuple[Any, tuple[Guard, ...]]:
        """Stacked decorators become one, so that their guards run in one pass, outermost first."""
        plain, inner = target.unguarded() if isinstance(target, GuardedGraph) else _unstacked(target)
        return plain, (*self._guards, *inner)

    def _make_class(self, kind: Any) -> Any:
        base, guards = self._stacked(kind)
        if issubclass(base, BaseTool):
            for guard in (each for each in guards if not each.restores):  # A model may share such a guard.
                guard.require_no_model("on a tool")
            made: type = guarded_tool_class(base, guards)
        else:
            require_one_way_to_stream(guards)
            made = guarded_model_class(base, functools.partial(decorated_call, guards))

        def with_fallbacks(guarded: Any, fallbacks: Sequence[Any], **options: Any) -> Any:
            """A block looks like a failure, so an unguarded fallback would be handed the blocked data."""
            lacking = [
                [guard for guard in guards if guard not in _unstacked(type(each))[1]] for each in fallbacks
            ]
            fallbacks = [
                Decorator(*more)(each) if more else each
                for each, more in zip(fallbacks, lacking, strict=True)
            ]
            return base.with_fallbacks(guarded, fallbacks, **options)

        setattr(made, "with_fallbacks", with_fallbacks)  # noqa: B010
        setattr(made, "with_retry", with_retry)  # noqa: B010
        return _marked(made, base, guards)

    def _require(self, scope: Scope, target: Any) -> None:
        for guard in self._guards:
            is_named = scope == "tool" and guard.restores_in(target.name)
            if not (is_named or guard.applies(scope, tool=target.name if scope == "tool" else None)):
                raise ConfigError(
                    f"guardrail {guard.check.name!r}: its scopes or tools leave out what it decorates"
                )
            if scope == "agent":
                guard.require_no_model("around a whole graph")
            elif scope == "llm" and guard.windows:
                require_streaming(target, guard.check.name)


def _marked(guarded: Any, plain: Any, guards: tuple[Guard, ...]) -> Any:
    setattr(guarded, _STACK, _Stack(guarded, plain, guards))
    return guarded


def _unstacked(target: Any) -> tuple[Any, Sequence[Guard]]:
    stack = getattr(target, _STACK, None)
    return (
        (stack.plain, stack.guards) if isinstance(stack, _Stack) and stack.guarded is target else (target, ())
    )


def guardrail(
    check: checks.AnyCheck | Guard | None = None,
    action: Action | GuardrailAction | None = None,
    *,
    validator: checks.AnyCheck | None = None,
    **options: Any,
) -> Decorator:
    """Guard a tool, chat model, graph or function, or a factory of one.

    Args:
        check: A check, or a whole `Guard`, which then takes no option but `client`.
        action: What to do about a violation. By default, block.
        validator: The check, under the name that UiPath's own decorator gives it.
        options: The check's `name` and `description`, a `client`, and any option of `Guard`.
    """
    client = options.pop("client", None)
    if (check is None) == (validator is None):
        raise ConfigError("give guardrail() one check, as its first argument or as validator=")
    if isinstance(check, Guard):
        if action or options:
            raise ConfigError("a Guard carries its own action and options")
        return Decorator(check.using(client))
    naming = {key: value for key in ("name", "description") if (value := options.pop(key, None))}
    if action is not None:
        options["action"] = action
    guard = Guard(cast(checks.AnyCheck, validator if check is None else check), **options).using(client)
    guard.check = dataclasses.replace(guard.check, **naming) if naming else guard.check
    return Decorator(guard)


def llm_judge_guardrail(
    rule: str,
    *,
    model: str | BaseChatModel,
    threshold: float = 2,
    positive_examples: Sequence[str] = (),
    negative_examples: Sequence[str] = (),
    applies_to: str | None = None,
    **options: Unpack[Options],
) -> Decorator:
    """Guard with `llm_judge`, whose arguments these are. `options` are those of `guardrail`."""
    check = checks.llm_judge(
        rule,
        model=model,
        threshold=threshold,
        positive_examples=positive_examples,
        negative_examples=negative_examples,
        applies_to=applies_to,
    )
    return guardrail(check, **options)


def pii_detection_guardrail(
    entities: Iterable[str | PIIDetectionEntity],
    *,
    threshold: float = 0.5,
    applies_to: str | None = None,
    local: bool = False,
    **options: Unpack[Options],
) -> Decorator:
    """Guard with `pii`, whose arguments these are. `options` are those of `guardrail`."""
    return guardrail(checks.pii(entities, threshold=threshold, applies_to=applies_to, local=local), **options)


def prompt_injection_guardrail(
    threshold: float = 0.5, *, applies_to: str | None = None, **options: Unpack[Options]
) -> Decorator:
    """Guard with `prompt_injection`, which runs at pre only. `options` are those of `guardrail`."""
    return guardrail(checks.prompt_injection(threshold, applies_to=applies_to), **options)


def deterministic_guardrail(rules: Iterable[Callable[..., Any]], **options: Unpack[Options]) -> Decorator:
    """Guard with local `rules`. All must be True for the action to fire; with none, it always fires.

    Each rule is a function of `(input)` or of `(input, output)`. `options` are those of `guardrail`.
    """
    return guardrail(checks.rules(*rules), **options)
