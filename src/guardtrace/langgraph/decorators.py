"""Guards as decorators. The scope follows from what is decorated, and the original is left as it was."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, TypedDict, TypeVar, Unpack, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.tools import BaseTool
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from uipath.platform.guardrails import GuardrailAction, PIIDetectionEntity

from guardtrace.checks import validators as checks
from guardtrace.checks.rules import rules as rules_check
from guardtrace.client import GuardrailClient
from guardtrace.errors import ConfigError
from guardtrace.guards.actions import Action
from guardtrace.guards.guard import Guard, Policy
from guardtrace.langgraph._adapters.exchange import Exchange
from guardtrace.langgraph._adapters.functions import PRODUCTS, guard_function
from guardtrace.langgraph._adapters.graphs import guard_builder, guard_graph
from guardtrace.langgraph._adapters.models import guarded_model_class
from guardtrace.langgraph._adapters.tools import guarded_tool_class
from guardtrace.langgraph._compat.views import view
from guardtrace.langgraph._guarding import Guarding
from guardtrace.verdict import Scope

T = TypeVar("T")
_STACK: Final = "__guardtrace_stack__"


class Options(TypedDict, total=False):
    """What every decorator takes. `name` and `description` aside, these are `Guard`'s."""

    action: Action | GuardrailAction
    name: str
    description: str
    stage: str
    enabled_for_evals: bool
    on_error: Policy
    on_degraded: Policy
    tool_files: bool
    client: GuardrailClient


class Decorator:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._class_for = functools.cache(self._make_class)  # A factory may be called for every request.

    def __call__(self, target: T) -> T:
        return cast(T, self._guarded(target))

    def _guarded(self, target: Any) -> Any:
        if isinstance(target, BaseChatModel | BaseTool):
            self._require("tool" if isinstance(target, BaseTool) else "llm", target.name)
            return view(self._class_for(type(target)), target)
        if isinstance(target, RunnableBindingBase):
            return target.model_copy(update={"bound": self._guarded(target.bound)})
        if isinstance(target, RunnableWithFallbacks):
            fallbacks = [self._guarded(each) for each in target.fallbacks]
            return target.model_copy(
                update={"runnable": self._guarded(target.runnable), "fallbacks": fallbacks}
            )
        if isinstance(target, CompiledStateGraph | StateGraph):
            self._require("agent", None)
            return (
                guard_builder(target, self._guarded)
                if isinstance(target, StateGraph)
                else guard_graph(target, [self._guard])
            )
        if isinstance(target, type) and issubclass(target, BaseChatModel | BaseTool):
            return self._class_for(target)
        if callable(target) and not isinstance(target, (*PRODUCTS, type)):
            return guard_function(target, [self._guard], self._guarded)
        raise ConfigError(
            f"cannot guard a {type(target).__name__}: decorate a tool, a chat model, a graph or a function, "
            "and build any chain from the result"
        )

    def _make_class(self, kind: Any) -> Any:
        """Stacked decorators become one class, so that their guards run in one pass, outermost first."""
        base, inner = vars(kind).get(_STACK, (kind, ()))
        guards = (self._guard, *inner)
        if issubclass(base, BaseTool):
            made: type = guarded_tool_class(base, guards)
        else:
            made = guarded_model_class(base, lambda io: Exchange(Guarding(guards, io)))

        def with_fallbacks(guarded: Any, fallbacks: Sequence[Any], **options: Any) -> Any:
            """A block looks like a failure, so an unguarded fallback would be handed the blocked data."""
            for guard in reversed(guards):
                fallbacks = [
                    each if guard in _guards_on(each) else Decorator(guard)(each) for each in fallbacks
                ]
            return base.with_fallbacks(guarded, fallbacks, **options)

        setattr(made, "with_fallbacks", with_fallbacks)  # noqa: B010
        setattr(made, _STACK, (base, guards))
        return made

    def _require(self, scope: Scope, tool: str | None) -> None:
        guard = self._guard
        if not guard.applies(scope, tool=tool):
            raise ConfigError(
                f"guardrail {guard.check.name!r}: its scopes or tools leave out what it decorates"
            )


def _guards_on(target: Any) -> Sequence[Guard]:
    guards: Sequence[Guard] = vars(type(target)).get(_STACK, (None, ()))[1]
    return guards


def guardrail(
    check: checks.AnyCheck | Guard, action: Action | GuardrailAction | None = None, **options: Any
) -> Decorator:
    """Guard a tool, chat model, graph or function, or a factory of one, with a check or a whole `Guard`.

    `options` are those of `Options`.
    """
    client = options.pop("client", None)
    if isinstance(check, Guard):
        if action or options:
            raise ConfigError("a Guard carries its own action and options")
        return Decorator(check.using(client))
    naming = {key: value for key in ("name", "description") if (value := options.pop(key, None))}
    if action is not None:
        options["action"] = action
    guard = Guard(check, **options).using(client)
    guard.check = dataclasses.replace(guard.check, **naming)
    return Decorator(guard)


def llm_judge_guardrail(
    rule: str,
    *,
    model: str,
    threshold: float = 2,
    positive_examples: Sequence[str] = (),
    negative_examples: Sequence[str] = (),
    applies_to: str | None = None,
    **options: Unpack[Options],
) -> Decorator:
    """Guard with `llm_judge`."""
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
    **options: Unpack[Options],
) -> Decorator:
    """Guard with `pii`."""
    return guardrail(checks.pii(entities, threshold=threshold, applies_to=applies_to), **options)


def prompt_injection_guardrail(
    threshold: float = 0.5, *, applies_to: str | None = None, **options: Unpack[Options]
) -> Decorator:
    """Guard with `prompt_injection`, which runs at pre only."""
    return guardrail(checks.prompt_injection(threshold, applies_to=applies_to), **options)


def deterministic_guardrail(rules: Iterable[Callable[..., Any]], **options: Unpack[Options]) -> Decorator:
    """Guard with local `rules`. All must be True for the action to fire; with none, it always fires."""
    return guardrail(rules_check(*rules), **options)
