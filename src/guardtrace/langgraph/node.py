"""Guards as a node of a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.constants import END
from langgraph.types import Command

from guardtrace._core.driver import Awaiting
from guardtrace._core.files import entries_of
from guardtrace._core.payload import fields_of
from guardtrace._core.words import SCOPES, STAGES, one_of
from guardtrace.client import GuardrailClient
from guardtrace.conversation.sequence import GuardSequence
from guardtrace.errors import ConfigError, GuardrailViolation
from guardtrace.guards.actions import BlockAction
from guardtrace.guards.guard import Guard, guards_of
from guardtrace.langgraph._context import GraphContext
from guardtrace.langgraph._jobs import previous_update
from guardtrace.langgraph._restoring import restore_run_output, update_for_new_output
from guardtrace.langgraph._state import VERDICTS_FIELD, StateCheck
from guardtrace.langgraph._step_node import StepNode
from guardtrace.verdict import Scope, Stage

Source = str | Callable[[Any], Any]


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
        context = GraphContext(self.guards, io, state)
        context.files = None if self.attachments is None else entries_of(_take(self.attachments, state))
        context.act = self.on_violation is None
        # In the outermost graph, the node's own retry policy and error handler should see an error.
        context.bypasses_retries = len(context.tasks) > 1
        task, goto, fields = context.task, self.on_pass, fields_of(state)
        async with context:
            if self.payload is None:
                check = StateCheck(context, {"messages": state} if fields is None else fields)
                goto = goto if await self._check_state(context, check) else END
                update, applied_to = check.update(), check.applied_to
            else:
                changed = await self._check_payload(context, _take(self.payload, state))
                update = {name: task.replacement(name, value) for name, value in changed.items()}
                applied_to = lambda last: {name: changed.get(name, value) for name, value in last.items()}  # noqa: E731
            if self.scope != "tool" and await restore_run_output(context) and self.stage == "post":
                update = update or update_for_new_output(task, self.payload)
        verdicts = [result.verdict for result in context.results]
        if VERDICTS_FIELD in task.channels:
            update[VERDICTS_FIELD] = verdicts
        if self.stage == "post" and task.feeds_a_job and (last := await previous_update(task, io)):
            task.show(applied_to(last))
        if self.on_violation and not all(verdicts):
            goto = self.on_violation
        return Command(goto=goto, update=update) if goto else update

    async def _check_state(self, context: GraphContext, check: StateCheck) -> bool:
        """False after a refusal."""
        checks_input = check.messages and context.tasks and self.stage == "pre" and self.scope != "tool"
        try:
            await check.run(self.scope, self.stage)
            if checks_input and self not in context.graph_run.nodes_past_input:
                await check.check_input_fields(self.scope)
                context.graph_run.nodes_past_input.add(self)
        except GuardrailViolation as violation:
            # LangGraph follows a plain edge whatever the node says, and that would lead on to the model.
            if (self.stage == "pre" and self.on_pass is None) or not await check.refuse(violation):
                raise
            return False
        return True

    async def _check_payload(self, context: GraphContext, data: Any) -> dict[str, Any]:
        checked = await GuardSequence(context, [(self.scope, self.stage)], data).run()
        if checked is data:
            return {}
        if not isinstance(self.payload, str):
            raise ConfigError(
                "an action rewrote a computed payload; give payload= a field's name to have it put back"
            )
        return {self.payload: checked}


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

    Args:
        guards: Guards, checks or lists of them, such as a policy.
        scope: `agent`, `llm` or `tool`.
        stage: `pre` or `post`.
        client: The client to ask, in place of the default one.
        on_pass: The node to go to next. Add no edge from this node then.
        on_violation: The node to go to on a violation. No action runs then.
        payload: What to check in place of the messages: a state field's name, or a function of the state.
        attachments: The files to judge in place of the run's, given in the same way or as a list.
    """
    where, when = one_of(scope, SCOPES, "scope"), one_of(stage, STAGES, "stage")
    given = guards_of(guards, client)
    restoring = [each for each in given if where == "tool" and each.mask and each.mask.restore_in_tools]
    bound = [guard for guard in given if guard.applies(where, when) or guard in restoring]
    if not bound and (given or not guards):
        raise ConfigError(f"none of this node's guards can run at {where} scope, {when} stage")
    for guard in bound:
        guard.require_no_model("in a node")
        if on_violation and guard.action.kind != "log":
            guard.action = BlockAction()  # For history, where there is nowhere to route.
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
