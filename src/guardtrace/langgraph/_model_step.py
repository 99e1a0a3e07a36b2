"""An agent's model step under middleware: the prompt, whichever model answers it, and the reply."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Final, cast

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.types import Command

from guardtrace._core.driver import Awaiting
from guardtrace.conversation.model_call import require_named_tools
from guardtrace.errors import ConfigError, GuardrailViolation
from guardtrace.langgraph._ambient import ambient, with_ambient
from guardtrace.langgraph._chat_call import ChatCall, name_of, say_refusal
from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._compat.views import view
from guardtrace.langgraph._context import GraphContext
from guardtrace.langgraph._messages import MESSAGES, LangChainFormat, as_messages
from guardtrace.langgraph._models import guarded_model_class, require_streaming
from guardtrace.langgraph._runnables import GuardedRunnable, innermost, inside_wrappers
from guardtrace.langgraph._tool_call import without_arguments

_GUARDED_CLASS: Final = "__guardtrace_in_agents__"
_SUBAGENT_TOOL: Final = "task"
"""The tool through which a deep agent calls its subagents, which may have tools that it lacks."""


async def guard_model_step(
    context: GraphContext, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]
) -> Any:
    tools = {name_of(tool): tool for tool in request.tools if _is_run_by_the_agent(tool)}
    if _SUBAGENT_TOOL not in (tool_names := {*tools, *context.task.tool_names}):
        require_named_tools(context.guards, list(tool_names))
    system = [request.system_message] if request.system_message else []
    context.format = LangChainFormat(context.task.own_instructions) if system else MESSAGES
    step = ChatCall(context, tool_names)  # A call of any other name is the agent's structured answer.
    step.config = listeners.inherited_config()
    given = checked = [*system, *as_messages(request.messages)]
    refused: list[BaseMessage] = []
    try:
        await step.check_tool_descriptions(
            lambda: {name: convert_to_openai_tool(each) for name, each in tools.items()}
        )
        checked = await step.check_prompt(_without_refused_arguments(context, given))
        changes: dict[str, Any] = {
            "messages": checked[len(system) :],
            "system_message": checked[0] if system else None,
        }
        response = await _call_model(
            step, _request_class(cast(Any, type(request))), vars(request) | changes, handler
        )
    except GuardrailViolation as violation:
        if violation.refusal is None or request.response_format:
            raise
        refused = _stored_changes(request.state, step.prompt.messages, step.prompt.without_flagged())
        response = ModelResponse([await say_refusal(context.io, violation)])
    finally:
        step.prompt.abandon()
        context.progress.deferred_stop = None
    if request.response_format:  # LangChain repeats the checked answer in the result of the answer's call.
        context.trust([each for each in response.result if each.type == "tool"], "reply")
    if not (changed := _stored_changes(request.state, given, checked) + refused):
        return response
    if context.task.feeds_a_job:
        structured = {"structured_response": response.structured_response} if request.response_format else {}
        context.task.show({"messages": response.result, **structured})
    return ExtendedModelResponse(response, Command(update={"messages": changed}))


async def _call_model(
    step: ChatCall, request_class: Any, fields: dict[str, Any], handler: Callable[[Any], Awaitable[Any]]
) -> ModelResponse[Any]:
    for _, guard in step.holding_guards:
        if guard.windows:  # Only of the agent's own model. A fallback that cannot stream answers whole.
            require_streaming(innermost(fields["model"]), guard.check.name)
    with with_ambient(model_step=step):
        response: ModelResponse[Any] = await handler(request_class(**fields))
    if stop := step.context.progress.deferred_stop:  # Other middleware has caught it.
        raise stop
    if fields["response_format"] and response.structured_response is None and len(response.result) > 1:
        step.block_if_rewrite_broke_schema()
    replies = [each for each in response.result if isinstance(each, AIMessage)]
    checked = dict(zip(map(id, replies), await step.check_substitute(replies), strict=True))
    step.context.trust([MESSAGES.new("assistant", each.name) for each in replies if each.name], "prompt")
    if all(checked[id(reply)] is reply for reply in replies):
        return response
    return ModelResponse([checked.get(id(message), message) for message in response.result])


class _GuardedRequest:
    """A request whose model is guarded, also when later middleware puts another in its place."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(**{**fields, "model": inside_wrappers(fields["model"], _guarded_model)})


@functools.cache
def _request_class(base: Any) -> Any:
    return base if issubclass(base, _GuardedRequest) else type(base.__name__, (_GuardedRequest, base), {})


def _guarded_model(model: Any) -> Any:
    if not isinstance(model, BaseChatModel):
        return model if getattr(model, "begin", None) is _begin_call else GuardedRunnable(model, _begin_call)
    kind = type(model)
    # Kept on the class, which a decorator may have made for one request.
    if _GUARDED_CLASS not in vars(kind):
        guarded = guarded_model_class(kind, _begin_call)
        setattr(kind, _GUARDED_CLASS, guarded)
        setattr(guarded, _GUARDED_CLASS, guarded)
    return view(vars(kind)[_GUARDED_CLASS], model)


def _begin_call(io: Awaiting, config: RunnableConfig) -> ChatCall:
    if (step := ambient().model_step) is None:
        raise ConfigError("a request's model was called outside the step that it was given for")
    call = ChatCall(step.context, step.tool_names, step)
    # LangChain's own middleware says so when it calls the agent's model for a purpose of its own.
    purpose, own_purpose = ((each.get("metadata") or {}).get("lc_source") for each in (config, step.config))
    if purpose in (None, own_purpose):
        call.prompt = step.prompt
    else:
        call.make_helper()
    return call


def _without_refused_arguments(context: GraphContext, messages: list[BaseMessage]) -> list[BaseMessage]:
    """A tool's step cannot edit the messages of a `DeltaChannel`, so that is done here."""
    if not context.graph_run.refused_calls or not (end := MESSAGES.after_last(messages, "assistant")):
        return messages
    return [
        *messages[: end - 1],
        without_arguments(messages[end - 1], context.graph_run.refused_calls),
        *messages[end:],
    ]


def _stored_changes(
    state: Any, before: Sequence[BaseMessage], after: Sequence[BaseMessage]
) -> list[BaseMessage]:
    """The changed messages that the thread holds as they were judged, and not just this request."""
    changed = [(was, now) for was, now in zip(before, after, strict=True) if now is not was and now.id]
    stored = {getattr(message, "id", None): message for message in state["messages"]} if changed else {}
    return [now for was, now in changed if stored.get(now.id) == was]


def _is_run_by_the_agent(tool: Any) -> bool:
    """A dict is a tool that the provider runs, unless it has a schema for arguments."""
    return isinstance(tool, BaseTool) or any(
        key in tool for key in ("function", "parameters", "input_schema")
    )
