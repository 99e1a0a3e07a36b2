"""The application in each form, as a worker runs it. It uses only guardtrace's public names.

A request ends with a dict: the `answer` and the `history` that the run returned, the `questions` that wait
for a reviewer, or the `refusal` that a guard raised.
"""

import asyncio
import functools
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import agents
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import AIMessage, AIMessageChunk, RemoveMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import StructuredTool
from langgraph.types import Command
from openai.types import responses

from guardtrace import (
    Conversation,
    EscalateAction,
    Finding,
    Guard,
    GuardrailViolation,
    MaskAction,
    custom_check,
    llm_judge,
    pii,
)
from guardtrace.langgraph import GuardrailMiddleware, arestore_thread, restore_thread
from guardtrace.openai_agents import guard_agent
from tests.contract import langgraph_driver, openai_agents_driver
from tests.contract.conversation_driver import as_assistant_message, as_tool_message
from tests.langgraph.agents import decorate, loop
from tests.restoring import database
from tests.restoring.settings import LANGGRAPH_FORMS, TOOLS
from tests.restoring.texts import DETECTED_NAME


def find_names(text):
    return [Finding("Person", *match.span()) for match in DETECTED_NAME.finditer(text)]


def guards_for(settings):
    options = {"scopes": ["agent", "llm", "tool"] if settings.form == "decorated graph" else ["llm", "tool"]}
    options |= {"stage": "pre"} if settings.masking == "prompts" else {"stream": settings.masking}
    answer = settings.restore_in_answer
    masks = [
        Guard(pii(["Email"], local=True), MaskAction(settings.email_tools, answer), **options),
        Guard(custom_check(find_names, name="Names"), MaskAction(settings.person_tools, answer), **options),
    ]
    judge = Guard(llm_judge("Be kind.", model="m"), **options)
    guards = [*masks, judge] if settings.masks_come_first else [judge, *masks]
    if settings.can_review:
        urgent = custom_check(lambda text: "urgent" in text, name="Urgent")
        guards.append(Guard(urgent, EscalateAction(), tools=["send"], stage="pre"))
    return guards


def chunks(ask, text):
    while text:
        size, seconds = ask("chunk")
        time.sleep(seconds)
        yield text[:size]
        text = text[size:]


def tool_function(ask, name):
    def function(text: str):
        """Act on a note."""
        return ask("tool", name, text)

    return function


class Applications:
    """A worker's connections, and the agents that it has built. Each agent serves many threads."""

    def __init__(self, ask, address, run):
        self.ask, self.run = ask, run
        self.store = database.Store(address, ask)
        self.checkpointer = database.checkpointer(address, ask)
        self.async_checkpointer = run(database.async_checkpointer(address, ask))
        self._built = {}

    def handle(self, request):
        settings = request.settings
        if request.keys != os.environ.get("GUARDTRACE_MASK_KEY"):  # As a deploy would.
            os.environ["GUARDTRACE_MASK_KEY"] = request.keys
            self._built.clear()
        if settings.form in LANGGRAPH_FORMS:
            application = self._once(LangGraph, settings, request.is_async)
        elif settings.form == "agents sdk" and request.action != "show":
            application = self._once(AgentsSDK, settings)
        elif settings.reuses_conversation:
            application = self._once(ToolLoop, settings, request.thread)
        else:
            application = ToolLoop(self, settings, request.thread)
        try:
            return self.run(application.run(request)) if request.is_async else application.run_sync(request)
        except GuardrailViolation as violation:
            return {"refusal": violation.refusal or str(violation)}

    def memory_options(self, settings, thread):
        return {
            "thread": None if settings.memory == "nothing" else thread,
            "store": self.store if settings.is_stored else None,
            "reviewer": lambda question: self.ask("review", question["data"]),
        }

    def _once(self, kind, *arguments):
        if (kind, arguments) not in self._built:
            self._built[kind, arguments] = kind(self, *arguments)
        return self._built[kind, arguments]


class ChatModel(langgraph_driver.DrivenModel):
    ask: Any = None

    def _stream(self, messages, stop=None, run_manager=None, **options):
        reply = self._next(messages)
        for text in chunks(self.ask, reply.text):
            yield ChatGenerationChunk(message=AIMessageChunk(text))
        last = AIMessageChunk("", tool_calls=reply.tool_calls, chunk_position="last")
        yield ChatGenerationChunk(message=last)


class LangGraph:
    def __init__(self, worker, settings, is_async):
        self.ask, self.settings = worker.ask, settings
        saver = worker.async_checkpointer if is_async else worker.checkpointer
        self.graph = self._build(guards_for(settings), saver if settings.is_stored else None)

    def _build(self, guards, saver):
        model = ChatModel(next_reply=functools.partial(self.ask, "model"), ask=self.ask)
        tools = [StructuredTool.from_function(tool_function(self.ask, name), name=name) for name in TOOLS]
        if self.settings.form == "middleware":
            middleware = [GuardrailMiddleware(*guards)]
            if self.settings.shortening == "summarised by middleware":
                summariser = langgraph_driver.DrivenModel(
                    next_reply=functools.partial(self.ask, "summariser")
                )
                summariser.disable_streaming = True
                limits = {"trigger": ("messages", 7), "keep": ("messages", 2)}
                middleware.append(SummarizationMiddleware(summariser, **limits))
            return create_agent(model, tools, middleware=middleware, checkpointer=saver)
        if self.settings.form == "nodes":
            return loop(model, tools, guards).compile(saver)
        tool_guards = guards
        if self.settings.masking == "windows":  # A tool has no windows.
            tool_guards = guards_for(replace(self.settings, masking="whole"))
        graph = loop(decorate(model, guards, "llm"), [decorate(each, tool_guards, "tool") for each in tools])
        return decorate(graph.compile(saver), guards, "agent")

    def run_sync(self, request):
        config = self._config(request)
        if request.action == "show":
            return self._result(restore_thread(self.graph, config, "all"))
        given = self._input(request, self.graph.get_state(config) if self.settings.is_stored else None)
        if not request.streams:
            return self._result(self.graph.invoke(given, config, **self._options()))
        state = {}
        for mode, data in self.graph.stream(given, config, **self._options(["messages", "values"])):
            state |= self._read(mode, data)
        return self._result(state)

    async def run(self, request):
        config = self._config(request)
        if request.action == "show":
            return self._result(await arestore_thread(self.graph, config, "all"))
        given = self._input(request, await self.graph.aget_state(config) if self.settings.is_stored else None)
        if not request.streams:
            return self._result(await self.graph.ainvoke(given, config, **self._options()))
        state = {}
        async for mode, data in self.graph.astream(given, config, **self._options(["messages", "values"])):
            state |= self._read(mode, data)
        return self._result(state)

    def _config(self, request):
        thread = {} if self.settings.memory == "nothing" else {"thread_id": request.thread}
        return {"configurable": thread, "recursion_limit": 100}

    def _options(self, stream_mode="values"):
        durability = self.settings.durability if self.settings.is_stored else None
        return {"stream_mode": stream_mode, "durability": durability}

    def _input(self, request, stored):
        if request.action == "answer":
            return Command(resume=request.answers)
        if request.action == "resume" and stored and stored.tasks:
            return None
        earlier = stored.values.get("messages", []) if stored and request.trims else []
        last_turn = max((at for at, each in enumerate(earlier) if each.type == "human"), default=0)
        return {"messages": [*(RemoveMessage(each.id) for each in earlier[:last_turn]), *request.messages]}

    def _read(self, mode, data):
        if mode == "values":
            return data
        if isinstance(data[0], AIMessage) and data[0].text:
            self.ask("reader", str(data[0].text))
        return {}

    def _result(self, state):
        if "__interrupt__" in state:
            return {"questions": {each.id: each.value["data"] for each in state["__interrupt__"]}}
        history = [langgraph_driver.as_chat_message(each) for each in state["messages"]]
        return {"answer": str(state["messages"][-1].text), "history": history}


class ToolLoop:
    """A loop around `Conversation`, which runs a reply's tool calls in parallel."""

    def __init__(self, worker, settings, thread):
        self.ask = worker.ask
        self.conversation = Conversation(guards_for(settings), **worker.memory_options(settings, thread))

    def run_sync(self, request):
        conversation, messages = self.conversation, request.messages
        if request.action == "show":
            return {"history": conversation.restore_sync(self._in_chat_format(request), "all")}
        while True:
            messages = conversation.check_prompt_sync(messages)
            reply = as_assistant_message(self.ask("model", messages))
            if request.streams and "tool_calls" not in reply:
                pieces = conversation.check_stream_sync(chunks(self.ask, reply["content"]))
                reply["content"] = "".join(map(self._show, pieces))
            else:
                reply = conversation.check_reply_sync(reply)
            if "tool_calls" not in reply:
                return {"answer": reply["content"], "history": [*messages, reply]}
            with ThreadPoolExecutor() as pool:
                messages = [*messages, reply, *pool.map(self._call_sync, reply["tool_calls"])]

    async def run(self, request):
        conversation, messages = self.conversation, request.messages
        if request.action == "show":
            return {"history": await conversation.restore(self._in_chat_format(request), "all")}
        while True:
            messages = await conversation.check_prompt(messages)
            reply = as_assistant_message(self.ask("model", messages))
            if request.streams and "tool_calls" not in reply:
                pieces = conversation.check_stream(async_chunks(self.ask, reply["content"]))
                reply["content"] = "".join([self._show(piece) async for piece in pieces])
            else:
                reply = await conversation.check_reply(reply)
            if "tool_calls" not in reply:
                return {"answer": reply["content"], "history": [*messages, reply]}
            messages = [*messages, reply, *await asyncio.gather(*map(self._call, reply["tool_calls"]))]

    def _call_sync(self, call):
        try:
            return as_tool_message(call, self.conversation.call_tool_sync(*self._unpack(call)))
        except GuardrailViolation as violation:
            return as_tool_message(call, violation.refusal)

    async def _call(self, call):
        try:
            return as_tool_message(call, await self.conversation.call_tool(*self._unpack(call)))
        except GuardrailViolation as violation:
            return as_tool_message(call, violation.refusal)

    def _unpack(self, call):
        name = call["function"]["name"]
        return name, json.loads(call["function"]["arguments"]), tool_function(self.ask, name)

    def _show(self, piece):
        self.ask("reader", piece)
        return piece

    def _in_chat_format(self, request):
        is_sdk = request.settings.form == "agents sdk"
        return openai_agents_driver.as_chat_messages(request.messages) if is_sdk else request.messages


async def async_chunks(ask, text):
    source = chunks(ask, text)
    while chunk := await asyncio.to_thread(next, source, ""):
        yield chunk


class SDKModel(openai_agents_driver.DrivenModel):
    def __init__(self, ask):
        super().__init__(functools.partial(ask, "model"))
        self.ask = ask

    async def stream_response(self, *arguments, **options):
        items = (await self.get_response(*arguments, **options)).output
        async for text in async_chunks(
            self.ask, items[0].content[0].text if items[0].type == "message" else ""
        ):
            yield responses.ResponseTextDeltaEvent.model_construct(
                type="response.output_text.delta", output_index=0, delta=text
            )
        response = responses.Response.model_construct(id="response", output=items)
        yield responses.ResponseCompletedEvent.model_construct(type="response.completed", response=response)


class AgentsSDK:
    def __init__(self, worker, settings):
        self.ask = worker.ask
        tools = [agents.function_tool(tool_function(self.ask, name), name_override=name) for name in TOOLS]
        agent = agents.Agent("Assistant", model=SDKModel(self.ask), tools=tools)
        options = worker.memory_options(settings, lambda run: run.context)
        self.agent = guard_agent(agent, *guards_for(settings), **options)

    def run_sync(self, request):
        return self._result(self._start(agents.Runner.run_sync, request))

    async def run(self, request):
        if not request.streams:
            return self._result(await self._start(agents.Runner.run, request))
        result = self._start(agents.Runner.run_streamed, request)
        async for event in result.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                self.ask("reader", event.data.delta)
        return self._result(result)

    def _start(self, run, request):
        return run(self.agent, request.messages, context=request.thread, **openai_agents_driver.OPTIONS)

    def _result(self, result):
        return {"answer": result.final_output, "history": result.to_input_list()}
