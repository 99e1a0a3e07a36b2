"""What a guard did in one turn does not stop, mislead or weigh down a later one."""

import statistics

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from guardtrace import Guard, RefuseAction
from tests.langgraph.agents import Scripted, build, thread
from tests.langgraph.entering import BOB, CLEAN, CY, REFUSAL, clean_and_bad, guarded, mask, refusing
from tests.langgraph.received import last_prompt
from tests.support import BAD, judge


@pytest.mark.parametrize("refusal", [REFUSAL, f"I cannot discuss {BAD}."], ids=["clean", "bad"])
@pytest.mark.parametrize("history", ["stored", "resent"])
@pytest.mark.parametrize("scope", ["agent", "llm"])
@pytest.mark.parametrize("form", ["middleware", "decorator"])
def test_a_refusal_stays_though_its_own_text_would_be_flagged(form, run, scope, history, refusal):
    guard, model = Guard(judge(), RefuseAction(refusal), scopes=[scope]), Scripted()
    agent = build(form, [guard], model, (), None if history == "stored" else False)
    assert run(agent, BAD)["messages"][-1].text == refusal
    run(agent, ["fair"] if history == "stored" else [BAD, ("ai", refusal), "fair"])
    assert last_prompt(model)[1:] == [refusal, "fair"]


@pytest.mark.parametrize("scope", ["agent", "llm"])
def test_a_placeholder_in_the_last_few_messages_goes_to_no_other_address(form, run, scope):
    agent = build(form, [mask(scopes=[scope])], model := Scripted(), (), False)
    history = ["From ann@example.com to dee@example.com.", ("ai", "Noted."), f"Ask {BOB} and {CY}."]
    for end in (1, 3):
        run(agent, history[:end], {"configurable": {}})
    run(agent, [history[-1], ("ai", "I wrote to [Email_2]."), "Thanks."], {"configurable": {}})
    asked = last_prompt(model)[0]
    assert (asked.count("[Email_"), "[Email_2]" in asked) == (2, False)


@pytest.mark.parametrize("scope", ["agent", "llm"])
@pytest.mark.parametrize("first", ["fine", BAD], ids=["clean", "bad"])
def test_a_fork_that_replaces_a_refused_question_is_answered(run, scope, first):
    agent = guarded(model := Scripted(), refusing(scopes=[scope]))
    asked = run(agent, first)["messages"][0]
    unanswered = [
        checkpoint
        for checkpoint in agent.get_state_history(thread())
        if checkpoint.next and len(checkpoint.values.get("messages", ())) == 1
    ]
    assert unanswered
    for checkpoint in unanswered:
        fork = agent.update_state(checkpoint.config, {"messages": [HumanMessage("fair", id=asked.id)]})
        assert run(agent, None, fork)["messages"][-1].text == "done"
        assert last_prompt(model) == ["fair"]


@clean_and_bad
@pytest.mark.parametrize("form", ["middleware", "decorator"])
def test_a_question_whose_cached_reply_was_refused_reaches_the_model_again(form, run, said):
    model = Scripted(replies=[said], cache=InMemoryCache())
    agent = build(form, [refusing(scopes=["llm"])], model, (), False)
    answers = [run(agent, HumanMessage("hi", id="m"))["messages"][-1].text for _ in range(2)]
    assert (answers, len(model.seen)) == (([CLEAN, CLEAN], 1) if said == CLEAN else ([REFUSAL, "done"], 2))


@pytest.mark.parametrize("form", ["middleware", "decorator"])
def test_each_retry_of_a_refused_reply_reaches_a_model_with_a_cache(form, run):
    model = Scripted(replies=[BAD, BAD], cache=InMemoryCache())
    agent = build(form, [Guard(judge(), RefuseAction(REFUSAL, retries=1), scopes=["llm"])], model, (), False)
    answers = [run(agent, HumanMessage("hi", id="m"))["messages"][-1].text for _ in range(2)]
    assert answers == [REFUSAL, "done"]


class CountingSerializer(JsonPlusSerializer):
    written = 0

    def dumps_typed(self, value):
        kind, data = super().dumps_typed(value)
        self.written += len(data)
        return kind, data


def test_a_late_turn_stores_no_more_for_its_guards_than_an_early_one():
    def bytes_of_each_turn(make_agent):
        agent, sizes = make_agent(InMemorySaver(serde=(serializer := CountingSerializer()))), []
        for turn in range(60):
            before = serializer.written
            agent.invoke({"messages": [f"question {turn}"]}, thread())
            sizes.append(serializer.written - before)
        return sizes

    def model():
        return Scripted(replies=[AIMessage(f"answer {turn}") for turn in range(60)])

    guards = [Guard(judge(name=f"Judge {number}")) for number in range(5)]
    with_guards = bytes_of_each_turn(lambda saver: guarded(model(), *guards, checkpointer=saver))
    without = bytes_of_each_turn(lambda saver: create_agent(model(), checkpointer=saver))
    added = [one - other for one, other in zip(with_guards, without, strict=True)]
    assert statistics.median(added[-9:]) < 1.25 * statistics.median(added[1:10])
