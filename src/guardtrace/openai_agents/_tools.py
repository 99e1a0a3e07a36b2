"""Guards a function tool, and an answer that the agent takes from its tools."""

import copy
import dataclasses
import inspect
import json
from collections.abc import Callable
from typing import Any

from agents import Agent, FunctionTool, ToolOutputFileContent, ToolOutputImage, ToolOutputText
from agents.tool_context import ToolContext
from pydantic import TypeAdapter

from guardtrace._core.payload import to_text
from guardtrace.conversation.blocks import is_blocks
from guardtrace.conversation.model_call import ModelCall
from guardtrace.conversation.tool_call import ToolCall
from guardtrace.errors import STOPS, ConfigError, GuardrailViolation
from guardtrace.openai_agents import _undocumented
from guardtrace.openai_agents._runs import Runs


def guarded_tool(runs: Runs, tool: FunctionTool, guarded_agent: Callable[[Any], Agent[Any]]) -> FunctionTool:
    if runs in (guarded_by := getattr(tool, "guarded_by", ())):
        return tool
    if (
        tool.needs_approval
        and runs.thread is None
        and any(each.restores_in(tool.name) for each in runs.guards)
    ):
        raise ConfigError(
            f"the tool {tool.name!r} runs after an approval, in a new run that would not know the masked "
            "values; give guard_agent a `thread`"
        )
    if agent := _undocumented.agent_of(tool):
        tool = _running(tool, guarded_agent(agent))
    guarded, needs_approval = copy.copy(tool), tool.needs_approval
    guarded.on_invoke_tool = _GuardedInvoker(runs, tool)
    vars(guarded)["guarded_by"] = (*guarded_by, runs)
    if callable(needs_approval):

        async def asks(context: Any, arguments: dict[str, Any], call_id: str) -> bool:
            is_coerced = _undocumented.is_coerced(tool, arguments)
            return is_coerced or await _settled(needs_approval(context, arguments, call_id))

        guarded.needs_approval = asks
    return guarded


def _running(tool: FunctionTool, agent: Agent[Any]) -> FunctionTool:
    """An agent's tool that runs this agent, and keeps the guards that the tool has already."""
    if not isinstance(invoker := tool.on_invoke_tool, _GuardedInvoker):
        return _undocumented.running_agent(tool, agent)
    tool = copy.copy(tool)
    tool.on_invoke_tool = _GuardedInvoker(invoker.runs, _running(invoker.tool, agent))
    _undocumented.set_agent(tool, agent)
    return tool


class _GuardedInvoker:
    def __init__(self, runs: Runs, tool: FunctionTool) -> None:
        self.runs = runs
        self.tool = tool
        self._invoke = _undocumented.returning_stops(tool).on_invoke_tool

    async def __call__(self, context: ToolContext[Any], text: str) -> Any:
        try:
            return await self._call(context, text)
        except STOPS as stop:
            _undocumented.mark_as_sdk_error(stop)
            raise

    async def _call(self, context: ToolContext[Any], text: str) -> Any:
        agent: Any = context.agent
        run, tool = self.runs.of_context(context, agent), self.tool
        given = _as_dict(text)

        async def invoke(arguments: dict[str, Any]) -> Any:
            if given is None:
                context.tool_arguments = to_text(arguments.get("input", ""))
            elif arguments != _as_dict(text):
                context.tool_arguments = json.dumps(arguments, ensure_ascii=False)
            else:
                context.tool_arguments = text
            if isinstance(result := await self._invoke(context, context.tool_arguments), STOPS):
                raise result
            return result

        behavior = run.agent.tool_use_behavior
        last_tools = behavior.get("stop_at_tool_names", ()) if isinstance(behavior, dict) else ()
        is_answer = behavior == "stop_on_first_tool" or bool({tool.name, tool.qualified_name} & {*last_tools})
        takes_text = not tool.output_json_schema and not (is_answer and _is_structured(run.agent))
        async with run.context() as guards:
            call = _ToolCall(
                guards, tool.name, {"input": text} if given is None else given, is_answer=is_answer
            )
            call.can_defer = takes_text and behavior == "run_llm_again"
            try:
                result = await call.run(invoke)
                restorer = await guards.answer_restorer() if is_answer else None
                return restorer.in_data(result) if restorer else result
            except GuardrailViolation as violation:
                if takes_text and call.refusal_for(violation):
                    return violation.refusal
                raise


class _ToolCall(ToolCall):
    async def check_result(self, result: Any) -> Any:
        """The SDK's own kinds of output, which MCP tools return too, are judged as content blocks."""
        kinds = ToolOutputText | ToolOutputImage | ToolOutputFileContent
        is_list = isinstance(result, list | tuple)
        blocks = [
            each.model_dump(exclude_none=True) if isinstance(each, kinds) else each
            for each in (result if is_list else [result])
        ]
        if not is_blocks(blocks) or not (is_list or blocks[0].keys() & {"text", "image_url", "file_data"}):
            return await super().check_result(result)
        if (checked := await super().check_result(blocks)) == blocks:
            return result
        return checked[0] if is_blocks(checked) and not is_list else checked


@dataclasses.dataclass(repr=False)
class GuardedBehavior:
    """A `tool_use_behavior` function may make up the agent's answer, which is then judged as a reply."""

    runs: Runs
    inner: Callable[..., Any]

    def is_guarded_by(self, runs: Runs) -> bool:
        return runs is self.runs or (
            isinstance(self.inner, GuardedBehavior) and self.inner.is_guarded_by(runs)
        )

    async def __call__(self, context: Any, results: list[Any]) -> Any:
        decision = await _settled(self.inner(context, results))
        if not decision.is_final_output:
            return decision
        run = self.runs.of_context(context, results[0].run_item.agent)
        is_structured = _is_structured(run.agent)
        text = to_text(decision.final_output) if is_structured else str(decision.final_output)
        async with run.context() as guards:
            (call := ModelCall(guards)).prompt.follow(run.session.messages)
            try:
                checked = (await call.check_substitute([guards.format.new("assistant", text)]))[0]["content"]
            except GuardrailViolation as violation:
                if violation.refusal is None or is_structured:
                    raise
                checked = violation.refusal
            checked = (await call.restored([guards.format.new("assistant", checked)]))[0]["content"]
        if checked == text:
            return decision
        if is_structured:
            checked = TypeAdapter(type(decision.final_output)).validate_json(checked)
        return dataclasses.replace(decision, final_output=checked)


def _is_structured(agent: Agent[Any]) -> bool:
    return agent.output_type not in (None, str)


def _as_dict(text: str) -> dict[str, Any] | None:
    """None for arguments that are no JSON object. A tool may take those, so they are judged as one text."""
    try:
        arguments = json.loads(text or "{}")
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


async def _settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
