"""LangChain models, tools and middleware that follow a scenario's script."""

import json
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import StructuredTool

from tests.scenarios.script import Prompt, Reply, new_id


def scripted_model(script, role):
    def answer(role, messages, bound):
        prompt = _prompt_of(messages)
        if "ToolSelectionResponse" in bound:
            script.read(role, prompt)
            chosen = {"tools": ["lookup", "send", *["delegate"] * script.scenario.subagent]}
            return AIMessage(
                "", tool_calls=[{"name": "ToolSelectionResponse", "args": chosen, "id": new_id()}]
            )
        reply = script.reply(role, prompt)
        calls = [{"name": call.tool, "args": {"text": call.text}, "id": call.id} for call in reply.calls]
        return AIMessage(reply.text, tool_calls=calls)

    return Model(role=role, answer=answer)


def _prompt_of(messages):
    said = [
        (message.content, getattr(message, "tool_calls", None), message.additional_kwargs.get("attachments"))
        for message in messages
    ]
    calls = {call["id"] for message in messages for call in getattr(message, "tool_calls", ())}
    return Prompt(repr(said), calls, {message.tool_call_id for message in messages if message.type == "tool"})


class Model(BaseChatModel):
    role: str
    answer: Any

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        names = [tool.get("title") if isinstance(tool, dict) else tool.name for tool in tools]
        return self.bind(names=names, **kwargs)

    def _generate(self, messages, stop=None, run_manager=None, names=(), **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self.answer(self.role, messages, names))])

    def _stream(self, messages, stop=None, run_manager=None, names=(), **kwargs):
        return _chunks(self.answer(self.role, messages, names))

    async def _agenerate(self, messages, stop=None, run_manager=None, names=(), **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self.answer(self.role, messages, names))])

    async def _astream(self, messages, stop=None, run_manager=None, names=(), **kwargs):
        for chunk in _chunks(self.answer(self.role, messages, names)):
            yield chunk


def _chunks(reply):
    for part in Reply(reply.text).chunks:
        yield ChatGenerationChunk(message=AIMessageChunk(part))
    calls = [
        {**call, "args": json.dumps(call["args"]), "index": at} for at, call in enumerate(reply.tool_calls)
    ]
    yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=calls, chunk_position="last"))


_TEXT_ONLY = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


def plain_tool(script, name):
    def run(text):
        return script.run(name, text)

    async def arun(text):
        return script.run(name, text)

    return StructuredTool(name=name, description=name, args_schema=_TEXT_ONLY, func=run, coroutine=arun)


def delegate_tool(script, subagent):
    def run(text):
        call = script.enter("delegate", text)
        return script.leave("delegate", call, subagent.invoke({"messages": [text]})["messages"][-1].text)

    async def arun(text):
        call = script.enter("delegate", text)
        result = await subagent.ainvoke({"messages": [text]})
        return script.leave("delegate", call, result["messages"][-1].text)

    return StructuredTool(
        name="delegate", description="delegate", args_schema=_TEXT_ONLY, func=run, coroutine=arun
    )


class Embedder(Embeddings):
    def __init__(self, record):
        self.record = record

    def embed_query(self, text):
        self.record.arrived("embedder", "retrieval", text)
        return [0.0]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


class RetrievalInAStep(AgentMiddleware):
    """Embeds the last message in a step before the model's, as a search for documents would."""

    def __init__(self, embedder):
        self.embedder = embedder

    def before_model(self, state, runtime):
        self.embedder.embed_query(state["messages"][-1].text)

    async def abefore_model(self, state, runtime):
        self.before_model(state, runtime)


class RetrievalAroundTheModel(AgentMiddleware):
    """Embeds the state's last message, which is not the request's if other middleware has changed that."""

    def __init__(self, embedder):
        self.embedder = embedder

    def wrap_model_call(self, request, handler):
        self.embedder.embed_query(request.state["messages"][-1].text)
        return handler(request)

    async def awrap_model_call(self, request, handler):
        return await self.wrap_model_call(request, handler)
