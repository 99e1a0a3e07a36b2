"""Windows, with the real ChatOpenAI and ChatAnthropic over a socket."""

# ruff: noqa: F811 (fixtures are imported)
import gc
import json
import re
import select

import pytest

from guardtrace import GuardrailViolation
from guardtrace.langgraph import guardrail
from tests.ecosystem import provider as stand_in
from tests.ecosystem.provider import INPUT_TOKENS, OUTPUT_TOKENS, Reply
from tests.langgraph.agents import echo_tool, stored, thread
from tests.langgraph.received import until
from tests.langgraph.speakers import (
    BOTH,
    DIRECT,
    OPENING,
    ROUTES,
    Heard,
    agent_of,
    heard,  # noqa: F401
    hold,
    last_message,
    wait_for,
    windows,
)
from tests.langgraph.test_parallel import beside
from tests.support import BAD, inputs

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|experimental|v3)")
PAUSE = "|"
"""The provider waits for the reader before the token that holds this."""
ENDLESS = "∞"
"""It repeats the token that holds this, until the client hangs up."""


@pytest.fixture(params=["llm", "decorator"])
def form(request):
    return request.param


@pytest.fixture(autouse=True)
def hung_up(monkeypatch, heard):
    """Gains an entry when a client hangs up. The garbage collector is off, since it would hang up too."""
    hung_up, answer = [], stand_in._Handler.do_POST

    def do_post(handler):
        write = handler.wfile.write

        def paced(data):
            for event in re.split(rb"(?<=\n\n)", data):
                if PAUSE.encode() in event:
                    wait_for(heard.anything)
                if json.dumps(ENDLESS).strip('"').encode() in event:
                    for _ in range(500):
                        write(event)
                        if select.select([handler.connection], [], [], 0.01)[0]:
                            raise ConnectionResetError
                write(event)

        handler.wfile.write = paced
        try:
            answer(handler)
        except ConnectionError:
            hung_up.append(True)

    monkeypatch.setattr(stand_in._Handler, "do_POST", do_post)
    gc.disable()
    yield hung_up
    gc.enable()


def said(message):
    blocks = [
        {key: block.get(key) for key in ("type", "text", "reasoning")} for block in message.content_blocks
    ]
    usage = message.usage_metadata
    return blocks, [call["args"] for call in message.tool_calls], usage and usage["total_tokens"]


@pytest.mark.parametrize("options", [{}, {"output_version": "v1"}], ids=["native", "v1"])
@pytest.mark.parametrize("route", ROUTES)
class TestInAnAgent:
    async def test_a_reply_streams_early_and_is_stored_as_without_the_guard(
        self, provider, api, form, route, options, heard, service
    ):
        async def reply(guards):
            text = f"{OPENING * 2}{PAUSE}"
            provider.replies[:] = [Reply(text, reasoning="hmm", calls=[("echo", {"text": "a"})]), Reply("!")]
            agent = agent_of(form, guards, provider.model(api, **options), [echo_tool([])])
            await route(agent, heard)
            return agent.get_state(thread()).values["messages"][1]

        guarded = await reply([windows(holdback=0)])
        assert heard.text == f"{guarded.text}!"
        if not options:  # LangChain adds a block of its own to a converted tool call, which is judged too.
            assert sum('"a"' in text for text in inputs(service)) == 1
        if heard.chunks:
            own = [chunk for chunk in heard.chunks if chunk.id == guarded.id]
            assert said(own[0] + own[1:]) == said(guarded)
        assert said(guarded) == said(await reply([]))
        assert said(guarded)[2] >= INPUT_TOKENS + OUTPUT_TOKENS

    async def test_a_violation_closes_the_connection(
        self, provider, api, form, route, options, heard, hung_up
    ):
        provider.replies.append(Reply(f"{OPENING * 2}{PAUSE}   Æ {BAD} {OPENING * 5}{ENDLESS}"))
        agent = agent_of(form, [windows()], provider.model(api, **options))
        with pytest.raises(GuardrailViolation):
            await route(agent, heard)
        await until(lambda: hung_up)
        assert heard.text
        assert "Æ" not in repr(heard.all)
        assert "Line" not in stored(agent.checkpointer)


@pytest.mark.parametrize("route", DIRECT)
async def test_a_model_by_itself(provider, api, route, heard):
    provider.replies.append(Reply(text := f"{OPENING * 2}{PAUSE} The end."))
    await route(guardrail(windows())(provider.model(api)), heard)
    assert heard.text == text


@pytest.mark.parametrize("route", BOTH)
@pytest.mark.parametrize("api", ["responses", "anthropic"])
class TestReasoning:
    async def test_streams_in_windows(self, provider, api, form, route, heard):
        heard.anything = lambda: "Lin" in repr(heard.chunks)
        provider.replies.append(Reply("Yes.", reasoning=f"{OPENING}{PAUSE}"))
        await route(agent := agent_of(form, [windows()], provider.model(api)), heard)
        assert (heard.chunks[0] + heard.chunks[1:]).content == last_message(agent).content

    async def test_is_judged(self, provider, api, form, route, heard, hung_up):
        provider.replies.append(Reply("Yes.", reasoning=f"Æ {BAD} {OPENING}{ENDLESS}"))
        with pytest.raises(GuardrailViolation):
            await route(agent_of(form, [windows()], provider.model(api)), heard)
        await until(lambda: hung_up)
        assert "Æ" not in repr(heard.all)


@pytest.mark.parametrize("route", ROUTES)
async def test_a_blocked_prompt_closes_the_connection(provider, api, form, route, service, hung_up):
    provider.replies.append(Reply(f"ÆØÅ{ENDLESS}"))
    hold(service, lambda: provider.requests)
    with pytest.raises(GuardrailViolation):
        await route(agent_of(form, [beside()], provider.model(api)), heard := Heard(), {"messages": [BAD]})
    await until(lambda: hung_up)
    assert "Æ" not in repr(heard.all)
