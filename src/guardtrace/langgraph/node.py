"""Guards as a node of a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.types import Command

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace._core.files import entries_of
from guardtrace._core.payload import fields_of
from guardtrace._core.words import SCOPES, STAGES, one_of
from guardtrace.client import GuardrailClient
from guardtrace.errors import ConfigError
from guardtrace.guards.guard import Guard, guards_of
from guardtrace.langgraph._compat.quiet import within
from guardtrace.langgraph._content.state import VERDICTS_FIELD, check_state
from guardtrace.langgraph._guarding import Guarding
from guardtrace.verdict import Scope, Stage

Source = str | Callable[[Any], Any]


class StepNode(Runnable[Any, Any]):
    """A node that serves `invoke` and `ainvoke` from one coroutine."""

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with within(config):
            return drive(self.step(BLOCKING, input))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with within(config):
            return await self.step(AWAITING, input)

    async def step(self, io: Awaiting, state: Any) -> Any:
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class _GuardNode(StepNode):
    guards: Sequence[Guard]
    scope: Scope
    stage: Stage
    on_pass: str | None
    on_violation: str | None
    payload: Source | None
    attachments: Any
    name: str | None

    async def step(self, io: Awaiting, state: Any) -> Any:
        files = None if self.attachments is None else entries_of(_take(self.attachments, state))
        guarding = Guarding(self.guards, io, state, files, act=self.on_violation is None)
        if self.payload is None:
            fields = fields_of(state)
            update = await check_state(
                guarding, self.scope, self.stage, {"messages": state} if fields is None else fields
            )
        else:
            update = await self._check_payload(guarding, _take(self.payload, state))
        verdicts = [verdict for _, verdict in guarding.verdicts]
        if VERDICTS_FIELD in guarding.task.channels:
            update[VERDICTS_FIELD] = verdicts
        goto = self.on_violation if self.on_violation and not all(verdicts) else self.on_pass
        return Command(goto=goto, update=update) if goto else update

    async def _check_payload(self, guarding: Guarding, data: Any) -> dict[str, Any]:
        checked = await guarding.check(self.scope, self.stage, data)
        if checked is data:
            return {}
        if not isinstance(self.payload, str):
            raise ConfigError(
                "an action rewrote a computed payload; give payload= a field's name to have it put back"
            )
        return {self.payload: guarding.task.replacement(self.payload, checked)}


def guardrail_node(
    *guards: Guard | Sequence[Guard],
    scope: str = "agent",
    stage: str = "pre",
    client: GuardrailClient | None = None,
    on_pass: str | None = None,
    on_violation: str | None = None,
    payload: Source | None = None,
    attachments: Any = None,
) -> Runnable[Any, Any]:
    """A node that applies those of the guards that fit this scope and stage.

    With `on_violation`, a violation routes there and no action runs. `payload` and `attachments` each take
    a state field's name or a function of the state.
    """
    where, when = one_of(scope, SCOPES, "scope"), one_of(stage, STAGES, "stage")
    bound = [guard for guard in guards_of(guards, client) if guard.applies(where, when)]
    if not bound:
        raise ConfigError(f"none of this node's guards can run at {where} scope, {when} stage")
    return _GuardNode(
        bound, where, when, on_pass, on_violation, payload, attachments, f"guardrails_{where}_{when}"
    )


def _take(source: Any, state: Any) -> Any:
    if not isinstance(source, str):
        return source(state) if callable(source) else source
    fields = fields_of(state) or {}
    if source not in fields:
        raise ConfigError(f"the state has no value for the field {source!r}")
    return fields[source]
