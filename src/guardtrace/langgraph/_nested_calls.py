"""Guards the model and tool calls of an agent that do not pass through its middleware.

Those are a subagent's, a summariser's, and a call that a reviewer has edited. A callback handler sees each
as it really starts and ends. It can stop a call but not change it, so here a rewrite is an error.
"""

import copy
import functools
import logging
from collections.abc import Sequence
from typing import Any, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, CallbackManager
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.context import register_configure_hook

from guardtrace._core.driver import Awaiting
from guardtrace._core.payload import to_text
from guardtrace.conversation.message_check import MessageCheck
from guardtrace.conversation.prompt import PromptCheck
from guardtrace.conversation.tool_call import error_text
from guardtrace.errors import STOPS, ConfigError, is_graph_signal
from guardtrace.guards.guard import Guard
from guardtrace.guards.question import in_a_guard
from guardtrace.langgraph._ambient import ambient
from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._compat.callers import sync_or_async
from guardtrace.langgraph._compat.task import Task
from guardtrace.langgraph._context import GraphContext
from guardtrace.langgraph._messages import LangChainFormat
from guardtrace.langgraph._run import GraphRun, lineage
from guardtrace.langgraph._thread_edits import replace_in_thread
from guardtrace.langgraph._tool_call import GraphToolCall
from guardtrace.verdict import Scope

OWN_CONFIG_MARK = "guardtrace_held"
"""In the metadata of a tool call that runs with the config which the middleware prepared for it."""


@functools.cache
def install() -> None:
    """LangChain asks each registered variable for a handler whenever it sets up a call's callbacks."""
    register_configure_hook(cast(Any, _HandlerVariable()), inheritable=True, handle_class=NestedCallHandler)
    # LangChain warns of each exception from a handler as if the handler were broken.
    logging.getLogger(CallbackManager.__module__).addFilter(
        lambda record: (
            not (isinstance(record.args, tuple) and record.args[:1] == (NestedCallHandler.__name__,))
        )
    )


class _HandlerVariable:
    """Reads like a context variable. No hook of ours could set a real one around other middleware's steps."""

    def get(self) -> "NestedCallHandler | None":
        if in_a_guard.get() or (task := Task()).loop is None or not GraphRun.of(task).guards_in_force:
            return None
        config, calls = listeners.inherited_config(), ambient().model_calls
        own = calls[0].context.graph_run.guards if calls and calls[0].agent_step else None
        if own == GraphRun.of(task).guards_in_force:
            return None  # The agent's own model, under all the guards there are.
        listeners.mute_in_place(config.get("callbacks"), _nested_models)
        return NestedCallHandler(config)


def _nested_models(switch: str) -> bool:
    """Mutes a model that runs in a guarded agent but not as its model, if the agent holds replies back."""
    if switch not in listeners.MODEL_SWITCHES or in_a_guard.get():
        return False
    answering = [
        call.context.graph_run for call in ambient().model_calls if call.agent_step and not call.is_helper
    ]
    for graph in (graph for graph in map(GraphRun.of, lineage(Task())) if graph not in answering):
        guards = (
            each for each in graph.guards if each.applies("llm", "post") or each.applies("agent", "post")
        )
        if any(guard.now(graph.run_memory).must_pass_first for guard in guards):
            return True
    return False


class NestedCallHandler(BaseCallbackHandler):
    is_a_guard = raise_error = run_inline = True
    ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, config: RunnableConfig) -> None:
        self._config = config
        """For a call in a plain thread, which has these callbacks but not the context."""
        self._model_calls: dict[UUID, tuple[GraphContext, Any]] = {}
        self._tool_calls: dict[UUID, GraphToolCall] = {}

    async def _model_starts(
        self, io: Awaiting, serialized: Any, prompts: list[Any], *, run_id: UUID, **kwargs: Any
    ) -> None:
        enclosing_guards = [guard for call in ambient().model_calls for guard in call.context.guards]
        if context := self._context(io, "llm", enclosing_guards):
            context.files = []
            messages = [
                each
                for prompt in prompts
                for each in ([HumanMessage(prompt)] if isinstance(prompt, str) else prompt)
            ]
            summarises = (kwargs.get("metadata") or {}).get("lc_source") == "summarization"
            async with context:
                self._model_calls[run_id] = context, await _check_prompt(context, messages, summarises)

    async def _chain_starts(
        self, io: Awaiting, serialized: Any, inputs: Any, *, run_id: UUID, **kwargs: Any
    ) -> None:
        """A decision model, such as a router's classifier, reports itself as a chain of this type."""
        if kwargs.get("run_type") == "llm":
            given = inputs.get("state", inputs) if isinstance(inputs, dict) else inputs
            listed = given if isinstance(given, list) else [given]
            prompts = [[each] if isinstance(each, BaseMessage) else to_text(each) for each in listed]
            await self._model_starts(io, serialized, prompts, run_id=run_id)
            self._model_calls.pop(run_id, None)

    async def _model_ends(self, io: Awaiting, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if started := self._model_calls.pop(run_id, None):
            context, prompt = started
            made = [each for batch in response.generations for each in batch]
            replies = [getattr(each, "message", None) or AIMessage(each.text) for each in made]
            context.io = io
            async with context:
                await (check := MessageCheck(context, [("llm", "post")], replies, input=prompt)).run()
                check.issue_receipts()
                # These are a subagent's own words. A helper's are judged where they are used.
                if not context.graph_run.guards:
                    context.trust(replies, "prompt")

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._model_calls.pop(run_id, None)

    async def _tool_starts(
        self, io: Awaiting, serialized: Any, text: str, *, run_id: UUID, **kwargs: Any
    ) -> None:
        name, arguments, call_id = serialized["name"], kwargs.get("inputs"), kwargs.get("tool_call_id")
        arguments = {"input": text} if arguments is None else arguments
        own = ambient().tool_call
        own = own if own and (own.context.task.id, own.call_id) == (Task().id, call_id) else None
        if own and own.is_muted and OWN_CONFIG_MARK not in (kwargs.get("metadata") or {}):
            raise ConfigError(f"the tool {name!r} was started in a way that its result cannot be held back")
        enclosing_guards = own.context.guards if own else []
        is_as_checked = own is not None and (own.name, own.checked_arguments) == (name, arguments)
        if own and own.has_values and not is_as_checked:
            raise ConfigError(
                f"other middleware changed a call of {own.name!r} after a mask had restored its values; "
                "list middleware that edits tool calls before the guards"
            )
        # A model's call comes from a reply, and its result goes into a prompt, so LLM guards apply too.
        with_llm = call_id is not None and not is_as_checked
        if context := self._context(io, "tool", enclosing_guards if is_as_checked else [], name, with_llm):
            async with context:
                await (call := GraphToolCall(context, name, arguments, call_id)).check_arguments()
                if await call.restored_arguments() is not call.arguments:
                    raise ConfigError(
                        f"a mask cannot restore values in a call of {name!r} that does not pass through its "
                        "middleware; give the subagent the middleware too"
                    )
        if own and not is_as_checked:
            own.name, own.arguments = name, arguments
        if context := self._context(io, "tool", enclosing_guards, name, with_llm and own is None):
            self._tool_calls[run_id] = call = GraphToolCall(context, name, arguments, call_id)
            call.can_defer = False

    async def _tool_ends(self, io: Awaiting, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if call := self._tool_calls.pop(run_id, None):
            async with call.context:
                await call.check_result(output)

    async def _tool_fails(self, io: Awaiting, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        call = self._tool_calls.pop(run_id, None)
        if call and isinstance(error, Exception) and not (is_graph_signal(error) or isinstance(error, STOPS)):
            async with call.context:
                await call.check_error_text(error_text(error))

    on_chat_model_start = on_llm_start = cast(Any, sync_or_async(_model_starts))
    on_chain_start = cast(Any, sync_or_async(_chain_starts))
    on_llm_end = cast(Any, sync_or_async(_model_ends))
    on_tool_start = cast(Any, sync_or_async(_tool_starts))
    on_tool_end = cast(Any, sync_or_async(_tool_ends))
    on_tool_error = cast(Any, sync_or_async(_tool_fails))

    def _context(
        self,
        io: Awaiting,
        scope: Scope,
        enclosing_guards: Sequence[Guard],
        tool: str | None = None,
        with_llm: bool = False,
    ) -> GraphContext | None:
        """With the guards in force, less the stages that an enclosing check covers. None if none is left."""
        with listeners.in_task_of(None if Task().loop else self._config):
            guards = []
            for guard in () if in_a_guard.get() else GraphRun.of(Task()).guards_in_force:
                if guard.applies(scope, tool=tool) or (with_llm and (guard.applies("llm") or guard.restores)):
                    stages = [
                        stage
                        for stage in guard.stages
                        if not any(each.stands_in_for(guard, scope, stage, tool) for each in enclosing_guards)
                    ]
                    guards += [guard.changed(stages=tuple(stages), run_in_parallel=False)] if stages else []
            if not guards:
                return None
            context = GraphContext(guards, io)
        context.can_rewrite, context.guards_whole_agent = False, with_llm
        context.format = LangChainFormat(context.task.own_instructions)
        return context


async def _check_prompt(context: GraphContext, messages: list[BaseMessage], summarises: bool) -> Any:
    """Judge all that has no receipt as one text, and return that."""
    graph = context.graph_run
    # A summariser's retry comes with the same prompt, which has left the thread.
    if summarises and graph.summariser_stop:
        raise copy.copy(graph.summariser_stop)
    enforcing = [guard for guard in context.guards if guard.enforces]
    unjudged = await MessageCheck(context, [("llm", "pre")], messages, guards=enforcing).unjudged()
    new = [messages[at] for at in unjudged] if enforcing else messages[-1:]
    check = MessageCheck(context, [("llm", "pre")] if new else [], new)
    check.act = not (summarises and graph.guards)
    try:
        try:
            await check.run()
        except STOPS:
            await _check_thread(context)
            raise
        if check.has_passed:
            check.issue_receipts()
        else:
            await _check_thread(context)  # A summary's prompt only quotes the thread, so the thread decides.
    except STOPS as stop:
        # A copy has no traceback, which would keep the run in memory.
        graph.summariser_stop = copy.copy(stop) if summarises else None
        raise
    return check.parts("llm", "pre").parts


async def _check_thread(context: GraphContext) -> None:
    """Stop on what is wrong in the agent's own messages, and take it out, so that the next turn passes."""
    if not context.graph_run.guards:
        return
    messages = context.thread_messages()
    holding = [guard for guard in context.guards if guard.must_pass_first]
    checked = await PromptCheck(context, ["llm"], holding).run(messages, is_new_turn=False)
    if changed := [(old, new) for old, new in zip(messages, checked, strict=True) if new is not old]:
        await replace_in_thread(context.task, context.io, *zip(*changed, strict=True))
        raise ConfigError(
            "other middleware was about to show a model messages that a guard has removed or changed; "
            "list GuardrailMiddleware before it, or decorate the model that it calls"
        )
