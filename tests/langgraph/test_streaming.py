"""Where a post check can block or rewrite, nothing reaches the caller before it."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime

from guardtrace import Guard, GuardrailViolation, LogAction
from guardtrace.langgraph import GuardrailMiddleware
from tests.langgraph.agents import Censor, Scripted, build, call, loop, stored, thread
from tests.langgraph.test_contract import guard
from tests.support import BAD, judge

MODES = ["values", "updates", "messages", "custom", "debug", "tasks", "checkpoints", "tools"]
ANSWER = f"ÆØÅ {BAD}"
"""Its first token stands for all of them."""
GIVEN = {"messages": ["hi"]}

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|experimental|v3)")


async def modes(agent, out):
    for chunk in agent.stream(GIVEN, thread(), stream_mode=MODES, subgraphs=True):
        out.append(chunk)


async def async_modes(agent, out):
    async for chunk in agent.astream(GIVEN, thread(), stream_mode=MODES, subgraphs=True, version="v2"):
        out.append(chunk)


async def events(agent, out):
    async for event in agent.astream_events(GIVEN, thread(), version="v2"):
        out.append(event)


async def protocol_events(agent, out):
    async for event in await agent.astream_events(GIVEN, thread(), version="v3"):
        out.append(event)


async def token_callback(agent, out):
    class Tokens(BaseCallbackHandler):
        def on_llm_new_token(self, token, **kwargs):
            out.append(token)

    out.append(agent.invoke(GIVEN, {**thread(), "callbacks": [Tokens()]}))


ROUTES = [modes, async_modes, events, protocol_events, token_callback]


def speaker(form, scope, *action, nested=False):
    """An agent whose model, or whose tool's own model, streams ANSWER; and its checkpointer."""
    inner = loop(Scripted(replies=[ANSWER]), []).compile(checkpointer=False)

    @tool
    def ask(runtime: ToolRuntime):
        """Ask another agent."""
        answer = inner.invoke(GIVEN, runtime.config)["messages"][-1].content
        runtime.stream_writer(answer)
        return answer

    model = Scripted(replies=[call({}, name="ask") if scope == "tool" else ANSWER])
    agent = build(form, [guard(scope, "post", *action)], model, [ask], saver := InMemorySaver())
    if nested:
        agent.checkpointer = None
        agent = StateGraph(MessagesState).add_node("child", agent).add_edge(START, "child").compile(saver)
    return agent, saver


@pytest.fixture(params=["middleware", "decorator"])
def form(request):
    return request.param


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("scope", ["llm", "agent", "tool"])
@pytest.mark.parametrize("route", ROUTES)
class TestEveryRoute:
    async def test_no_blocked_token_is_streamed_or_stored(self, form, route, scope, nested):
        agent, saver = speaker(form, scope, nested=nested)
        out = []
        with pytest.raises(GuardrailViolation):
            await route(agent, out)
        assert "ÆØÅ" not in repr(out)
        assert "ÆØÅ" not in stored(saver)

    async def test_only_the_rewritten_text_is_streamed(self, form, route, scope, nested):
        out = []
        await route(speaker(form, scope, Censor(), nested=nested)[0], out)
        assert "ÆØÅ [censored]" in repr(out)
        assert not any(ANSWER[at : at + 3] in repr(out) for at in (6, 9))

    async def test_a_guard_that_only_logs_lets_the_tokens_stream(
        self, form, route, scope, nested, evaluations
    ):
        out = []
        await route(speaker(form, scope, LogAction(), nested=nested)[0], out)
        assert "ÆØÅ" in repr(out)
        assert [each["guardrail.outcome"] for each in evaluations] == ["violated"]


@pytest.mark.parametrize("scope", ["llm", "agent"])
@pytest.mark.parametrize(
    ("action", "expected"), [((), ["hello there"]), ((LogAction(),), ["hel", "lo ", "the", "re"])]
)
def test_a_clean_answer_arrives_once_in_the_messages_mode(form, scope, action, expected):
    agent = build(form, [guard(scope, "post", *action)], Scripted(replies=["hello there"]))
    assert [
        m.content for m, _ in agent.stream(GIVEN, thread(), stream_mode="messages") if m.content
    ] == expected


def test_the_steps_of_an_agent_do_not_depend_on_its_guards(form):
    def steps(guards):
        return [list(update) for update in build(form, guards, Scripted()).stream(GIVEN, thread())]

    assert steps([guard("agent", "post", LogAction()), guard("llm", None, LogAction())]) == steps([])


@pytest.mark.parametrize("route", ROUTES)
async def test_a_fallback_model_is_held_too(route):
    class Down(Scripted):
        def _next(self, messages):
            raise ConnectionError

    middleware = [GuardrailMiddleware(Guard(judge())), ModelFallbackMiddleware(Scripted(replies=[ANSWER]))]
    out = []
    with pytest.raises(GuardrailViolation):
        await route(create_agent(Down(), middleware=middleware), out)
    assert "ÆØÅ" not in repr(out)
