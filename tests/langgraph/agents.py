"""One agent, built three ways, and a scripted model for it."""

import json
import uuid
from typing import Any, NotRequired

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic import Field

from guardtrace import GuardrailAction
from guardtrace.langgraph import GuardrailMiddleware, guardrail, guardrail_node
from tests.support import BAD

FORMS = ("node", "middleware", "decorator")


class Scripted(BaseChatModel):
    """Gives its replies in turn, then "done". It streams three characters at a time."""

    replies: list = Field(default_factory=list)
    seen: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self.bind()

    def _next(self, messages):
        self.seen.append(list(messages))
        reply = self.replies.pop(0) if self.replies else "done"
        return reply if isinstance(reply, AIMessage) else AIMessage(reply)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        reply = self._next(messages)
        if run_manager:
            run_manager.on_llm_new_token(reply.text)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        reply = self._next(messages)
        for at in range(0, len(reply.text), 3):
            yield ChatGenerationChunk(message=AIMessageChunk(reply.text[at : at + 3]))
        pieces = [
            {**each, "args": json.dumps(each["args"]), "index": at}
            for at, each in enumerate(reply.tool_calls)
        ]
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=pieces, chunk_position="last"))


class Censor(GuardrailAction):
    def handle_validation_result(self, result, data, guardrail_name):
        return json.loads(json.dumps(data, default=dict).replace(BAD, "[censored]"))


def call(*arguments, name="echo", text=""):
    return AIMessage(
        text, tool_calls=[{"name": name, "args": each, "id": uuid.uuid4().hex} for each in arguments]
    )


def echo_tool(ran, result=None, **options):
    def echo(text: str, extra: dict | None = None):
        """Echo."""
        ran.append({"text": text, **({"extra": extra} if extra is not None else {})})
        return f"echo {text}" if result is None else result(text)

    return StructuredTool.from_function(echo, **options)


class State(MessagesState):
    job_attachments: NotRequired[Any]


def loop(model, tools, guards=()):
    """A custom tool loop, with a guard node wherever one of `guards` applies."""
    graph = StateGraph(State)

    def chain(scope, stage, then):
        if not any(guard.applies(scope, stage) for guard in guards):
            return then
        graph.add_node(name := f"{scope}_{stage}", guardrail_node(*guards, scope=scope, stage=stage))
        graph.add_edge(name, then)
        return name

    graph.add_node(
        "model",
        (lambda state: state["messages"]) | model.bind_tools(tools) | (lambda reply: {"messages": [reply]}),
    )
    graph.add_node("tools", ToolNode(tools))
    graph.add_node("route", lambda state: None)
    to_model, to_tools, to_end = (
        chain("llm", "pre", "model"),
        chain("tool", "pre", "tools"),
        chain("agent", "post", END),
    )
    graph.add_edge(START, chain("agent", "pre", to_model))
    graph.add_edge("model", chain("llm", "post", "route"))
    graph.add_conditional_edges(
        "route", lambda state: to_tools if state["messages"][-1].tool_calls else to_end
    )
    graph.add_edge("tools", chain("tool", "post", to_model))
    return graph


def decorate(target, guards, scope):
    for guard in reversed(guards):
        if scope in guard.scopes and (scope != "tool" or guard.covers(target.name)):
            target = guardrail(guard)(target)
    return target


def build(form, guards, model, tools=(), checkpointer=None):
    checkpointer = InMemorySaver() if checkpointer is None else checkpointer
    if form == "middleware":
        return create_agent(
            model, tools, middleware=[GuardrailMiddleware(*guards)], checkpointer=checkpointer
        )
    if form == "node":
        return loop(model, tools, guards).compile(checkpointer)
    graph = loop(decorate(model, guards, "llm"), [decorate(tool, guards, "tool") for tool in tools])
    return decorate(graph.compile(checkpointer), guards, "agent")


def thread(name="t"):
    return {"configurable": {"thread_id": name}}


def stored(checkpointer):
    """All that a checkpointer holds, in every namespace."""
    return repr([(saved.checkpoint, saved.pending_writes) for saved in checkpointer.list(None)])
