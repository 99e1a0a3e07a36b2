"""One thread in each form that takes guards. A turn takes new messages and hands its text to `got`."""

import uuid

from agents import Agent, RunConfig, Runner
from langchain.agents import create_agent

from guardtrace import Conversation
from guardtrace.langgraph import GuardrailMiddleware, guardrail
from guardtrace.openai_agents import guard_agent


class Graph:
    def __init__(self, agent):
        self._agent, self._config = agent, {"configurable": {"thread_id": uuid.uuid4().hex}}

    def turn_sync(self, got, messages):
        for chunk, _ in self._agent.stream({"messages": messages}, self._config, stream_mode="messages"):
            got(chunk.text)

    async def turn(self, got, messages):
        stream = self._agent.astream({"messages": messages}, self._config, stream_mode="messages")
        async for chunk, _ in stream:
            got(chunk.text)


def middleware(model, guards, checkpointer, tools=()):
    listed = [GuardrailMiddleware(guard) for guard in guards]
    return Graph(create_agent(model, tools, middleware=listed, checkpointer=checkpointer))


def decorated_model(model, guards, checkpointer):
    return Graph(create_agent(guardrail(*guards)(model) if guards else model, checkpointer=checkpointer))


class OwnLoop:
    """Keeps its history in clear, and makes a `Conversation` for each turn, as a server would."""

    def __init__(self, model, guards, store):
        self._model, self._guards, self._store = model, guards, store
        self._thread, self._history = uuid.uuid4().hex, []

    def turn_sync(self, got, messages):
        self._history += messages
        if self._guards:
            conversation = Conversation(self._guards, thread=self._thread, store=self._store)
            prompt = conversation.check_prompt_sync(self._history)
            pieces = conversation.check_stream_sync(chunk.text for chunk in self._model.stream(prompt))
        else:
            pieces = (chunk.text for chunk in self._model.stream(self._history))
        answer = ""
        for piece in pieces:
            got(piece)
            answer += piece
        self._history.append({"role": "assistant", "content": answer})

    async def turn(self, got, messages):
        self._history += messages
        if self._guards:
            conversation = Conversation(self._guards, thread=self._thread, store=self._store)
            prompt = await conversation.check_prompt(self._history)
            pieces = conversation.check_stream(chunk.text async for chunk in self._model.astream(prompt))
        else:
            pieces = (chunk.text async for chunk in self._model.astream(self._history))
        answer = ""
        async for piece in pieces:
            got(piece)
            answer += piece
        self._history.append({"role": "assistant", "content": answer})


class AgentsSDK:
    """The SDK has no sync way to stream."""

    def __init__(self, model, guards, store):
        self._agent, self._history = Agent("Assistant", model=model), []
        if guards:
            self._agent = guard_agent(self._agent, *guards, thread=uuid.uuid4().hex, store=store)

    async def turn(self, got, messages):
        config = RunConfig(tracing_disabled=True)
        run = Runner.run_streamed(self._agent, self._history + messages, run_config=config)
        async for event in run.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                got(event.data.delta)
        self._history += [*messages, {"role": "assistant", "content": run.final_output}]
