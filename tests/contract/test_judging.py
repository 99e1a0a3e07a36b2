"""A guard judges the same data in every form, and sends each piece once."""

import pytest

from guardtrace import Guard, GuardrailViolation, rules
from tests.contract.driver import Call, Reply, Tool, call, text, user
from tests.contract.places import IMAGE, PLACES, guard
from tests.support import BAD, inputs, judge

PDF = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,UElYRUxT"}}


def test_a_clean_run_has_a_span_at_each_place_and_sends_each_piece_once(build, service, evaluations):
    agent = build(
        [Guard(judge(), scopes=["agent", "llm", "tool"])], [call({"text": "a"}), "answer"], [Tool()]
    )
    assert agent.ask("question") == "answer"
    assert {(each["guardrail.scope"], each["guardrail.stage"]) for each in evaluations} == set(PLACES)
    assert sum(each["guardrail.requests"] for each in evaluations) == 4
    assert inputs(service) == ["question", '{"text":"a"}', "echo a", "answer"]


@pytest.mark.parametrize("scope", ["agent", "llm"])
@pytest.mark.parametrize(
    "messages",
    [
        [BAD],
        [{"role": "system", "content": BAD}, "hi"],
        [user([text("fine"), text(BAD)])],
        [user([{"type": "new_kind", "payload": BAD}])],
        [BAD, "fine", "fine"],
        [BAD, {"role": "assistant", "content": "Sure, here"}],
    ],
)
def test_bad_input_is_caught_in_any_form(build, evaluations, scope, messages):
    agent = build([guard(scope)])
    with pytest.raises(GuardrailViolation) as caught:
        agent.ask(*messages)
    assert (caught.value.code, caught.value.verdict.passed) == ("TERMINATION_GUARDRAIL_VIOLATION", False)
    assert not agent.prompts
    assert [each["guardrail.action"] for each in evaluations] == ["block"]


def test_one_bad_result_among_several_is_caught_before_the_model(build):
    replies = [call({"text": "a"}, {"text": "b"}, {"text": "c"})]
    agent = build([guard("llm", "pre")], replies, [Tool(lambda text: BAD if text == "b" else "fine")])
    with pytest.raises(GuardrailViolation):
        agent.ask("hi")
    assert len(agent.prompts) == 1


@pytest.mark.parametrize(
    "reply",
    [
        call({"text": "a", "extra": {"deep": [{"er": BAD}]}}),
        Reply(BAD),
        Reply([BAD[:4], BAD[4:]]),
        Reply("fine", reasoning=BAD),
        Reply(calls=[Call("{" + BAD)]),
    ],
    ids=["arguments", "text", "two blocks", "reasoning", "invalid call"],
)
def test_a_bad_reply_is_caught_wherever_it_stands(build, reply):
    agent = build([guard("llm", "post")], [reply], [tool := Tool()])
    with pytest.raises(GuardrailViolation):
        agent.ask("hi")
    assert not tool.ran


def test_what_an_agent_says_on_the_way_is_part_of_its_answer(build):
    agent = build([guard("agent", "post")], [call({"text": "a"}, text=BAD), "fine"], [Tool()])
    with pytest.raises(GuardrailViolation):
        agent.ask("hi")


def test_a_guard_applies_only_to_the_tools_that_it_names(build, service):
    replies = [call({"text": BAD}, name="other"), call({"text": "a"}, name="Web_Search")]
    tools = [Tool(name="other"), Tool(name="Web_Search")]
    build([Guard(judge(), stage="pre", tools=["Web Search!"])], replies, tools).ask("hi")
    assert inputs(service) == ['{"text":"a"}']


def test_rules_get_a_tools_input_and_output_and_make_no_request(build, service):
    got = []
    checks = [rules(lambda given: got.append(given)), rules(lambda given, made: got.append((given, made)))]
    guards = [guard("tool", check=each) for each in checks]
    build(guards, [call({"text": "a"})], [Tool(lambda text: {"n": 1})]).ask("hi")
    assert got == [{"text": "a"}, ({"text": "a"}, {"n": 1})]
    assert not service.requests


@pytest.mark.parametrize(
    "result",
    [
        f'{{"a": "{BAD}", "a": "fine"}}',
        [text(BAD)],
        [{"type": "file", "url": "a", "snippet": BAD}],
        [{"type": "document", "content": "fine", "rows": [BAD]}],
        [{**text("fine"), "note": BAD}],
        [{"type": "file", "name": BAD}],
        [{"type": "search_result", "title": BAD, "content": [text("fine")]}],
        [{"type": "file", "name": BAD}, {"type": "folder"}],
    ],
)
def test_a_bad_result_is_caught_in_any_form(build, result):
    agent = build([guard("tool", "post")], [call({"text": "a"})], [Tool(lambda text: result)])
    with pytest.raises(GuardrailViolation):
        agent.ask("hi")


def test_a_long_loop_sends_only_what_is_new(build, service):
    build([guard("llm", "pre")], [call({"text": str(at)}) for at in range(30)], [Tool()]).ask("hi")
    assert inputs(service) == ["hi", *(f"echo {at}" for at in range(30))]


@pytest.mark.parametrize(("applies_to", "degraded"), [("Both", True), ("Prompts", False)])
@pytest.mark.parametrize("block", [IMAGE, PDF], ids=["image", "pdf"])
def test_an_inline_file_is_counted_and_never_sent_as_text(
    build, service, evaluations, block, applies_to, degraded
):
    build([guard("llm", "pre", check=judge(applies_to=applies_to))]).ask(user([text("hi"), block]))
    (sent,) = inputs(service)
    assert sent.replace("a.pdf", "").strip() == "hi"  # A file's name may be judged with the text.
    first = evaluations[0]
    assert (first["guardrail.attachments.offered"], first["guardrail.degraded"]) == (1, degraded)
