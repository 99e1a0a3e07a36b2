"""A mask that is listed first comes before every other guard, and before other middleware."""

import pytest
from langchain.agents.middleware import SummarizationMiddleware, before_model, dynamic_prompt
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.messages import AIMessage

from guardtrace import Guard, GuardrailViolation, llm_judge
from guardtrace.langgraph import GuardrailMiddleware
from tests.langgraph.agents import Scripted, call, echo_tool
from tests.langgraph.entering import ANN, clean_and_masked, guarded, mask
from tests.langgraph.received import all_seen, last_prompt
from tests.support import BAD, inputs, judge


@clean_and_masked
def test_an_embedding_model_gets_the_masked_turn(run, said, masked):
    embedded = []

    class Embeddings(DeterministicFakeEmbedding):
        def embed_query(self, text):
            embedded.append(text)
            return [0.0] * self.size

    @dynamic_prompt
    def retrieve(request):
        Embeddings(size=2).embed_query(request.state["messages"][-1].text)
        return "Use the documents."

    run(guarded(Scripted(), mask(), after=[retrieve]), said)
    assert embedded == [masked]


@clean_and_masked
def test_a_classifier_before_the_model_gets_the_masked_turn(run, said, masked):
    classifier, model = Scripted(), Scripted()

    @before_model
    def classify(state, runtime):
        classifier.invoke(f"Classify: {state['messages'][-1].text}")

    run(guarded(model, mask(), after=[classify]), said)
    assert (last_prompt(classifier), last_prompt(model)) == ([f"Classify: {masked}"], [masked])


@clean_and_masked
def test_a_summariser_gets_the_masked_turn(run, said, masked):
    summariser, model = Scripted(), Scripted()
    summarise = SummarizationMiddleware(summariser, trigger=("messages", 3), keep=("messages", 1))
    turn = [f"Write to {said}", "Be brief."]
    run(guarded(model, mask(), after=[summarise]), ["hi", AIMessage("Hello."), *turn])
    assert f"Write to {masked}" in all_seen(summariser)
    assert ANN not in all_seen(summariser, model)


@clean_and_masked
@pytest.mark.parametrize("second_middleware", [False, True])
@pytest.mark.parametrize("scope", ["agent", "tool"])
def test_a_judge_at_another_scope_gets_masked_data(run, service, said, masked, scope, second_middleware):
    """At agent scope the address is in the user's turn. At tool scope it is in the tool's result."""
    judging = Guard(judge(), scopes=[scope])
    guards, after = ([], [GuardrailMiddleware(judging)]) if second_middleware else ([judging], [])
    model, tools = Scripted(replies=[call({"text": "a"})]), [echo_tool([], lambda _: said)]
    run(guarded(model, mask(), *guards, tools=tools, after=after), said if scope == "agent" else "hi")
    assert masked in inputs(service)
    assert ANN not in repr(inputs(service))


@clean_and_masked
def test_a_judge_in_a_second_middleware_gets_masked_data(run, service, said, masked):
    model, tools = Scripted(replies=[call({"text": "a"})]), [echo_tool([], lambda _: f"Found {said}")]
    run(guarded(model, mask(), tools=tools, after=[GuardrailMiddleware(Guard(judge()))]), said)
    assert {masked, f"Found {masked}"} <= set(inputs(service))
    assert ANN not in repr(inputs(service))


def test_two_middleware_whose_checks_have_the_same_default_name_both_apply(run, service):
    rules = ["No magic words.", "No salary data."]
    first, second = (Guard(llm_judge(rule, model="gpt-4o"), stage="pre") for rule in rules)
    agent = guarded(Scripted(), first, after=[GuardrailMiddleware(second)])
    assert run(agent, "hi")["messages"][-1].text == "done"
    assert [sum(rule in repr(each.body) for each in service.requests) for rule in rules] == [1, 1]
    with pytest.raises(GuardrailViolation):
        run(agent, BAD)
