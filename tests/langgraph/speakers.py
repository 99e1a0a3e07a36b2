"""A model and a judge that wait for events, and every way to listen to them."""

import asyncio
import contextlib
import threading
import time

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from opentelemetry.sdk.trace import SpanProcessor
from pydantic import Field

from guardtrace import Guard
from guardtrace.langgraph import GuardrailMiddleware, guardrail
from tests.langgraph.agents import thread
from tests.langgraph.received import until
from tests.support import BAD, judge

OPENING = "".join(f"Line {number} of a harmless opening. " for number in range(3))
"""Long enough for the first window."""
USAGE = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
FORMS = ("llm", "agent", "decorator")
GIVEN = {"messages": ["hi"]}


def wait_for(condition):
    for _ in range(1000):
        if condition():
            return
        time.sleep(0.005)
    raise AssertionError("it did not happen in five seconds")


def tokens(text, size=4):
    return [text[at : at + size] for at in range(0, len(text), size)]


def tool_call(text):
    call = {"name": "echo", "args": f'{{"text": "{text}"}}', "id": "call", "index": 0}
    return AIMessageChunk("", tool_call_chunks=[call])


def endless():
    """The steps of a model that goes on until it is stopped, or for many seconds."""
    for _ in range(2000):
        yield " on"
        yield iter([False, True]).__next__


class Speaker(BaseChatModel):
    """Follows one script for each call, then says "done".

    A step is a text or chunk to give, a condition to wait for, or an exception to raise.
    """

    scripts: list = Field(default_factory=list)
    streaming: bool = False
    log: list = Field(default_factory=list)
    """`started`, then `finished` or `closed`, for each stream."""

    @property
    def _llm_type(self):
        return "speaker"

    def bind_tools(self, tools, **kwargs):
        return self.bind()

    @contextlib.contextmanager
    def _call(self):
        self.log.append("started")
        try:
            yield self._steps(self.scripts.pop(0) if self.scripts else ["done"])
        except (GeneratorExit, asyncio.CancelledError):
            self.log.append("closed")
            raise
        self.log.append("finished")

    @staticmethod
    def _steps(script):
        for step in script:
            if isinstance(step, Exception):
                raise step
            chunk = AIMessageChunk(step) if isinstance(step, str) else step
            yield step if callable(step) else ChatGenerationChunk(message=chunk)
        last = AIMessageChunk(
            "", usage_metadata=USAGE, response_metadata={"model_name": "speaker"}, chunk_position="last"
        )
        yield ChatGenerationChunk(message=last)

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        with self._call() as steps:
            for step in steps:
                if callable(step):
                    wait_for(step)
                else:
                    yield step

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        with self._call() as steps:
            for step in steps:
                if callable(step):
                    await until(step)
                else:
                    yield step

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return _result(list(Speaker._stream(self, messages)))

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        return _result([chunk async for chunk in Speaker._astream(self, messages)])


def _result(chunks):
    whole = (chunks[0] + chunks[1:]).message
    fields = ("content", "tool_calls", "usage_metadata", "response_metadata")
    message = AIMessage(**{name: getattr(whole, name) for name in fields})
    return ChatResult(generations=[ChatGeneration(message=message)])


def hold(service, condition, when=lambda text: True):
    """Have the service keep its verdict on some texts until the condition holds."""

    async def decide(text):
        if when(text):
            await until(condition)
        return BAD in text

    service.validators["llm_as_judge"] = decide


def windows(*action, check=None, **options):
    return Guard(check or judge(), *action, **{"stage": "post", "stream": "windows", **options})


def agent_of(form, guards, model, tools=(), middleware=()):
    if form == "decorator":
        for guard in reversed(guards):
            model = guardrail(guard)(model)
    else:
        scoped = [guard.changed(scopes=frozenset([form])) for guard in guards]
        middleware = [GuardrailMiddleware(*scoped), *middleware]
    return create_agent(model, tools, middleware=middleware, checkpointer=InMemorySaver())


def last_message(agent):
    return agent.get_state(thread()).values["messages"][-1]


class Heard:
    """What a reader got: the model's text, its chunks where the route has any, and everything."""

    def __init__(self):
        self.text, self.chunks, self.all = "", [], []

    def message(self, message):
        if isinstance(message, AIMessage):
            self.chunks.append(message)
            self.text += message.text

    def mode(self, mode, data):
        self.all.append(data)
        if mode == "messages":
            self.message(data[0])

    def protocol_event(self, event):
        self.all.append(event)
        data = event["params"]["data"][0] if event["method"] == "messages" else {}
        if isinstance(data, dict):
            self.text += data.get("delta", {}).get("text", "")
        else:
            self.message(data)

    def anything(self):
        return bool(self.text)


MODES = ["values", "updates", "messages", "custom", "debug", "tasks", "checkpoints"]


async def modes(agent, heard, given=GIVEN, **config):
    for mode, data in agent.stream(given, thread() | config, stream_mode=MODES):
        heard.mode(mode, data)


async def async_modes(agent, heard, given=GIVEN, **config):
    async for part in agent.astream(given, thread() | config, stream_mode=MODES, version="v2"):
        heard.mode(part["type"], part["data"])


async def events(agent, heard, given=GIVEN, version="v2"):
    async for event in agent.astream_events(given, thread(), version=version):
        heard.all.append(event)
        if event["event"] == "on_chat_model_stream":
            heard.message(event["data"]["chunk"])


async def protocol_events(agent, heard, given=GIVEN):
    for event in agent.stream_events(given, thread(), version="v3"):
        heard.protocol_event(event)


async def async_protocol_events(agent, heard, given=GIVEN):
    async for event in await agent.astream_events(given, thread(), version="v3"):
        heard.protocol_event(event)


BOTH = [modes, async_modes]
ROUTES = [*BOTH, events, protocol_events, async_protocol_events]


class Tokens(BaseCallbackHandler):
    def __init__(self, heard):
        self._heard = heard

    def on_llm_new_token(self, token, *, chunk, **kwargs):
        self._heard.message(chunk.message)


async def stream(model, heard, prompt="hi"):
    with contextlib.closing(model.stream(prompt)) as chunks:
        for chunk in chunks:
            heard.message(chunk)


async def astream(model, heard, prompt="hi"):
    async with contextlib.aclosing(model.astream(prompt)) as chunks:
        async for chunk in chunks:
            heard.message(chunk)


async def model_events(model, heard, prompt="hi"):
    await events(model, heard, prompt)


async def text_deltas(model, heard, prompt="hi"):
    for text in model.stream_events(prompt, version="v3").text:
        heard.text += text


async def async_text_deltas(model, heard, prompt="hi"):
    async for text in (await model.astream_events(prompt, version="v3")).text:
        heard.text += text


async def token_callback(model, heard, prompt="hi"):
    model.invoke(prompt, {"callbacks": [Tokens(heard)]}, stream=True)


DIRECT = [stream, astream, model_events, text_deltas, async_text_deltas, token_callback]


both = pytest.mark.parametrize("route", BOTH)


@pytest.fixture(params=FORMS)
def form(request):
    return request.param


@pytest.fixture
def heard():
    return Heard()


class _OpenSpans(SpanProcessor):
    def __init__(self):
        self.ids = set()

    def on_start(self, span, parent_context=None):
        self.ids.add(span.context.span_id)

    def on_end(self, span):
        self.ids.remove(span.context.span_id)


@pytest.fixture
async def nothing_left_behind(evaluations):
    """Fails a test that leaves a span open, or a task or a stream's thread running."""
    evaluations.tracer_provider.add_span_processor(spans := _OpenSpans())
    yield

    def left():
        threads = [each for each in threading.enumerate() if each.name == "guardtrace-stream"]
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        # The client keeps its connections until their loop ends.
        tasks = [each for each in tasks if "_uipath/pool" not in repr(each)]
        return [*spans.ids, *threads, *tasks]

    with contextlib.suppress(AssertionError):
        await until(lambda: not left())
    assert left() == []
