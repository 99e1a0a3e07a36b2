"""The real ChatOpenAI and ChatAnthropic, judged by what goes over the wire."""

import json

import pytest
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.callbacks import UsageMetadataCallbackHandler

from guardtrace import Guard, GuardrailViolation, LogAction
from guardtrace.langgraph import GuardrailMiddleware, guardrail
from tests.ecosystem.provider import INPUT_TOKENS, MODEL, OUTPUT_TOKENS, Reply
from tests.langgraph.agents import Censor, build, echo_tool, thread
from tests.langgraph.test_contract import guard
from tests.langgraph.test_streaming import ANSWER, GIVEN, async_modes, events, modes, protocol_events
from tests.support import BAD, inputs, judge

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|experimental|v3)")


async def invoked(agent, out):
    out.append(agent.invoke(GIVEN, thread()))


async def sync_protocol_events(agent, out):
    for event in agent.stream_events(GIVEN, thread(), version="v3"):
        out.append(event)


@pytest.fixture(params=["middleware", "decorator"])
def form(request):
    return request.param


@pytest.mark.parametrize("streaming", [{}, {"streaming": True}], ids=["default", "streaming"])
@pytest.mark.parametrize(
    "route", [invoked, modes, async_modes, events, protocol_events, sync_protocol_events]
)
class TestEveryRoute:
    async def test_a_clean_run_asks_the_provider_as_without_the_guard(
        self, provider, api, form, route, streaming
    ):
        async def asked(guards):
            provider.requests.clear()
            provider.replies[:] = [Reply(reasoning="hmm", calls=[("echo", {"text": "a"})]), Reply("answer")]
            agent = build(form, guards, provider.model(api, **streaming), [echo_tool(ran := [])])
            await route(agent, [])
            assert (ran, agent.get_state(thread()).values["messages"][-1].text) == ([{"text": "a"}], "answer")
            return [(body.get("stream", False), "hmm" in json.dumps(body)) for body in provider.requests]

        plain = await asked([])
        assert await asked([guard("llm")]) == plain

    async def test_no_blocked_token_gets_out(self, provider, api, form, route, streaming):
        provider.replies.append(Reply(ANSWER))
        out = []
        with pytest.raises(GuardrailViolation):
            await route(build(form, [guard("llm", "post")], provider.model(api, **streaming)), out)
        assert "ÆØÅ" not in repr(out)


@pytest.mark.parametrize("streaming", [False, True])
class TestAReply:
    @pytest.fixture
    def model(self, provider, api, streaming):
        return provider.model(api, streaming=streaming)

    @pytest.mark.parametrize("api", ["responses", "anthropic"])
    def test_has_its_reasoning_judged(self, provider, model, form, run):
        provider.replies.append(Reply("fine", reasoning=BAD))
        with pytest.raises(GuardrailViolation):
            run(build(form, [guard("llm", "post")], model), "hi")

    def test_is_judged_without_the_providers_ids_and_signatures(self, provider, model, form, service, api):
        provider.replies.append(Reply("on it", reasoning="hmm", calls=[("echo", {"text": "a"})]))
        build(form, [guard("llm", "post")], model, [echo_tool([])]).invoke(GIVEN, thread())
        assert inputs(service)[0].split() == ["hmm"] * (api != "completions") + ["on", "it", '{"text":"a"}']

    def test_goes_back_to_the_provider_rewritten(self, provider, model, form, run):
        provider.replies.append(Reply(f"say {BAD}", calls=[("echo", {"text": BAD})]))
        result = run(build(form, [guard("llm", "post", Censor())], model, [echo_tool(ran := [])]), "hi")
        assert ran == [{"text": "[censored]"}]
        assert "say [censored]" in json.dumps(provider.requests[1])
        assert BAD not in json.dumps(provider.requests) + repr(result)

    def test_that_is_blocked_has_its_tokens_counted(self, provider, model, form, run):
        provider.replies.append(Reply(BAD))
        usage = UsageMetadataCallbackHandler()
        with pytest.raises(GuardrailViolation):
            run(build(form, [guard("llm", "post")], model), "hi", {**thread(), "callbacks": [usage]})
        assert [each["total_tokens"] for each in usage.usage_metadata.values()] == [
            INPUT_TOKENS + OUTPUT_TOKENS
        ]


@pytest.mark.parametrize("action", [Censor(), LogAction()], ids=["held", "logged"])
def test_a_decorated_model_streams_protocol_events_by_itself(provider, api, evaluations, action):
    provider.replies.append(Reply(f"a {BAD}"))
    model = guardrail(guard("llm", "post", action))(provider.model(api, streaming=True))
    said = "".join(model.stream_events("hi", version="v3").text)
    assert said == ("a [censored]" if isinstance(action, Censor) else f"a {BAD}")
    assert [each["guardrail.outcome"] for each in evaluations] == ["violated"]


def test_flagged_history_never_goes_over_the_wire(provider, api, form, run):
    agent = build(form, [guard("llm", "pre")], provider.model(api), checkpointer=False)
    assert run(agent, [BAD, ("ai", "Sorry."), "fair"])["messages"][-1].text == "done"
    assert BAD not in json.dumps(provider.requests)


class TestAConfigurableModel:
    @pytest.fixture
    def agent(self, provider, form):
        model = init_chat_model(
            f"openai:{MODEL}",
            configurable_fields=["model"],
            base_url=f"{provider.url}/v1",
            api_key="unused",
            use_responses_api=False,
        )
        if form == "middleware":
            return create_agent(model, [echo_tool([])], middleware=[GuardrailMiddleware(Guard(judge()))])
        return create_agent(guardrail(judge())(model), [echo_tool([])])

    def test_follows_its_config_and_is_guarded(self, agent, provider, run, service):
        config = {"configurable": {"model": "openai:chosen"}}
        assert run(agent, "hi", config)["messages"][-1].text == "done"
        with pytest.raises(GuardrailViolation):
            run(agent, BAD, config)
        assert [body["model"] for body in provider.requests] == ["chosen"]
        assert inputs(service) == ["hi", "done", BAD]

    async def test_is_held(self, agent, provider):
        provider.replies.append(Reply(ANSWER))
        out = []
        with pytest.raises(GuardrailViolation):
            await async_modes(agent, out)
        assert "ÆØÅ" not in repr(out)
