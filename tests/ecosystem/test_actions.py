"""Refusals and masks with the real chat classes, deep agents and an MCP server."""

import json

import pytest
from pydantic import BaseModel

from guardtrace import ConfigError, Guard, GuardrailViolation, MaskAction, RefuseAction, pii
from guardtrace.langgraph import guardrail
from tests.ecosystem.provider import Reply
from tests.ecosystem.test_deepagents import deep, delegating  # noqa: F401
from tests.ecosystem.test_mcp import recorded, tools, use  # noqa: F401
from tests.langgraph.agents import Scripted, build, call, echo_tool, thread
from tests.langgraph.received import REMOVED, all_seen, last_prompt
from tests.langgraph.test_contract import guard
from tests.langgraph.test_refusals import REFUSE, SORRY, is_refusal, wrapping
from tests.langgraph.test_streaming import ANSWER, ROUTES
from tests.support import BAD, judge

# ruff: noqa: F811
pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|experimental|v3)")
ANN = "ann@example.com"


def mask(scope, stage=None):
    return guard(scope, stage, MaskAction(), check=pii(["Email"], local=True))


def conversation(model):
    """The last prompt without its system message, which only some versions of deepagents send."""
    return [message.content for message in model.seen[-1] if message.type != "system"]


class Answer(BaseModel):
    text: str


@wrapping
class TestAProvider:
    @pytest.mark.parametrize("route", ROUTES[:4])
    async def test_has_its_answer_refused_and_takes_the_refusal_as_history(self, provider, api, form, route):
        provider.replies += [Reply(ANSWER), Reply(ANSWER)]
        agent = build(form, [guard("llm", "post", RefuseAction(SORRY, 1))], provider.model(api))
        await route(agent, out := [])
        assert ("ÆØÅ" in repr(out), is_refusal(agent.get_state(thread()).values["messages"][-1])) == (
            False,
            True,
        )
        await agent.ainvoke({"messages": ["again"]}, thread())
        sent = json.dumps(provider.requests[-1])
        assert (len(provider.requests), SORRY in sent, BAD in sent, "lc_run" in sent) == (
            3,
            True,
            False,
            False,
        )

    @pytest.mark.parametrize("streaming", [False, True])
    def test_never_gets_a_refused_call_back(self, provider, api, form, run, streaming):
        provider.replies.append(Reply(calls=[("echo", {"text": BAD}), ("echo", {"text": "a"})]))
        model = provider.model(api, streaming=streaming)
        result = run(build(form, [guard("tool", "pre", REFUSE)], model, [echo_tool([])]), "hi")
        sent = json.dumps(provider.requests[-1])
        assert (SORRY in sent, "echo a" in sent, BAD in sent + repr(result)) == (True, True, False)

    @pytest.mark.parametrize("streaming", [False, True])
    def test_never_gets_an_address(self, provider, api, form, run, streaming):
        provider.replies.append(Reply(f"To {ANN}", reasoning=ANN, calls=[("echo", {"text": ANN})]))
        tool = echo_tool(ran := [], lambda _: ANN)
        result = run(build(form, [mask("llm")], provider.model(api, streaming=streaming), [tool]), ANN)
        assert (ran, ANN in json.dumps(provider.requests)) == ([{"text": "[Email_1]"}], False)
        assert ANN not in repr(result["messages"][1])


@pytest.mark.parametrize("method", ["function_calling", "json_schema"])
def test_structured_output_is_masked_but_cannot_be_refused(provider, api, method):
    def ask(guard, text):
        is_call = method == "function_calling"
        provider.replies.append(
            Reply(calls=[("Answer", {"text": text})]) if is_call else Reply(json.dumps({"text": text}))
        )
        return (
            guardrail(guard)(provider.model(api)).with_structured_output(Answer, method=method).invoke("hi")
        )

    assert ask(mask("llm"), ANN) == Answer(text="[Email_1]")
    with pytest.raises(GuardrailViolation) as raised:
        ask(Guard(judge(), REFUSE), BAD)
    assert raised.value.refusal == SORRY


class TestADeepAgent:
    @pytest.mark.parametrize("scope", ["agent", "llm"])
    def test_refuses_and_goes_on(self, run, scope):
        agent = deep(guard(scope, None, REFUSE), model := Scripted(replies=[ANSWER]))
        assert [is_refusal(run(agent, given)["messages"][-1]) for given in (BAD, "hi")] == [True, True]
        run(agent, "fair")
        assert conversation(model) == [REMOVED, SORRY, "hi", SORRY, "fair"]
        assert BAD not in repr(agent.get_state(thread()).values)

    def test_has_a_call_refused_and_keeps_none_of_it(self, run):
        model = Scripted(replies=[call({"text": f"{BAD} 1"}, {"text": f"{BAD} 2"})])
        agent = deep(guard("tool", "pre", REFUSE), model, [echo_tool(ran := [])])
        run(agent, "hi")
        assert (last_prompt(model)[-2:], ran) == ([SORRY, SORRY], [])
        assert BAD not in repr(agent.get_state(thread()).values)
        assert BAD not in all_seen(model)

    @pytest.mark.parametrize("scope", ["agent", "llm"])
    def test_masks_its_thread(self, run, scope):
        agent = deep(mask(scope, "pre"), model := Scripted())
        run(agent, ANN)
        run(agent, f"bob@example.com, {ANN}")
        assert conversation(model) == ["[Email_1]", "done", "[Email_2], [Email_1]"]
        assert ANN not in repr(agent.get_state(thread()).values)

    def test_is_told_that_its_subagents_call_was_refused(self, delegating, run):
        agent, model, ran = delegating(Guard(judge(), REFUSE, tools=["echo"]), call({"text": BAD}), "answer")
        assert (run(agent, "hi")["messages"][-1].text, ran) == ("answer", [])
        assert is_refusal(model.seen[-1][-1], "tool")
        assert BAD not in repr(agent.get_state(thread()).values)

    def test_names_the_remedy_for_what_it_cannot_mask_in_a_subagent(self, delegating, run):
        agent, model, _ = delegating(mask("llm", "pre"), call({"text": "a"}), result=lambda _: ANN)
        with pytest.raises(ConfigError, match="Give the subagent the middleware"):
            run(agent, "hi")
        assert ANN not in all_seen(model)


@pytest.mark.asyncio(loop_scope="module")
class TestAnMcpTool:
    async def test_gets_masked_arguments(self, use, recorded):
        await use("record", ANN, mask("tool", "pre"))
        assert recorded.read_text() == "[Email_1]"

    @pytest.mark.parametrize("name", ["record", "person", "escaped", "fail"])
    async def test_has_its_result_masked(self, use, name):
        read = repr(await use(name, f"Jäger\n{ANN}", mask("tool", "post")))
        assert ("[Email_1]" in read, "example.com" in read) == (True, False)

    @pytest.mark.parametrize("name", ["record", "person", "fail", "attachment"])
    async def test_has_its_result_refused(self, use, name):
        assert await use(name, BAD, guard("tool", "post", REFUSE)) == SORRY
