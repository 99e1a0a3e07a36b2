"""All the text in a message is judged, in the form in which a person would read it."""

import base64
import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from guardtrace import FilterAction, GuardrailViolation, rules
from tests.langgraph.agents import Censor, Scripted, build, call, echo_tool
from tests.langgraph.received import last_prompt
from tests.langgraph.test_contract import guard, text
from tests.support import BAD, inputs


def encoded(words):
    return base64.b64encode(words.encode()).decode()


def document(**source):
    return {"type": "document", "source": source}


BLOCKS = {
    "text document": lambda said: document(type="text", media_type="text/plain", data=said),
    "content document": lambda said: document(type="content", content=[text(said)]),
    "document's context": lambda said: {**document(type="text", data="fine"), "context": said},
    "text file": lambda said: {"type": "file", "mime_type": "text/plain", "base64": encoded(said)},
    "csv file": lambda said: {
        "type": "file",
        "source_type": "base64",
        "mime_type": "text/csv",
        "data": encoded(said),
    },
    "data url": lambda said: {
        "type": "file",
        "file": {"filename": "a.txt", "file_data": f"data:text/plain;base64,{encoded(said)}"},
    },
    "plain text": lambda said: {"type": "text-plain", "mime_type": "text/plain", "base64": encoded(said)},
    "unknown field": lambda said: {**text("fine"), "footnote": {"body": said}},
}
REPLIES = {
    "citation": lambda said: {**text("fine"), "citations": [{"type": "char_location", "cited_text": said}]},
    "annotation": lambda said: {**text("fine"), "annotations": [{"type": "citation", "cited_text": said}]},
    "unknown field": BLOCKS["unknown field"],
}


@pytest.mark.parametrize("kind", BLOCKS)
class TestTextInABlock:
    def test_of_a_prompt_is_judged(self, form, run, kind):
        model = Scripted()
        with pytest.raises(GuardrailViolation):
            run(build(form, [guard("llm", "pre")], model), HumanMessage([text("read"), BLOCKS[kind](BAD)]))
        assert not model.seen

    def test_of_a_prompt_is_rewritten_in_place(self, form, run, evaluations, kind):
        model = Scripted()
        given = HumanMessage([text("read"), BLOCKS[kind](f"ä {BAD}")])
        run(build(form, [guard("llm", "pre", Censor())], model), given)
        (unguarded := Scripted()).invoke([HumanMessage([text("read"), BLOCKS[kind]("ä [censored]")])])
        got, expected = (
            [{**block, "id": None} for block in last_prompt(each)[0]] for each in (model, unguarded)
        )
        assert got == expected
        assert not any(each["guardrail.degraded"] for each in evaluations)

    def test_of_a_tools_result_is_judged(self, form, run, kind):
        model = Scripted(replies=[call({"text": "a"})])
        tools = [echo_tool([], lambda _: [BLOCKS[kind.replace("plain text", "text file")](BAD)])]
        with pytest.raises(GuardrailViolation):
            run(build(form, [guard("tool", "post")], model, tools), "hi")
        assert len(model.seen) == 1


@pytest.mark.parametrize("scope", ["agent", "llm"])
@pytest.mark.parametrize("kind", REPLIES)
class TestTextBesideAReply:
    def test_is_judged(self, form, run, kind, scope):
        model = Scripted(replies=[AIMessage([REPLIES[kind](BAD)])])
        with pytest.raises(GuardrailViolation):
            run(build(form, [guard(scope, "post")], model), "hi")

    def test_is_rewritten_in_place(self, form, run, kind, scope):
        model = Scripted(replies=[AIMessage([REPLIES[kind](BAD)])])
        result = run(build(form, [guard(scope, "post", Censor())], model), "hi")
        assert result["messages"][-1].content == [REPLIES[kind]("[censored]")]


@pytest.fixture
def returning(form, run):
    """Runs an agent whose tool returns this, and gives what its model then read."""

    def returning(result, guard):
        model = Scripted(replies=[call({"text": "a"})])
        run(build(form, [guard], model, [echo_tool([], lambda _: result)]), "hi")
        return last_prompt(model)[-1]

    return returning


@pytest.mark.parametrize(("scope", "stage"), [("tool", "post"), ("llm", "pre")])
class TestAToolsResult:
    @pytest.mark.parametrize("wrap", [str, lambda said: [text(said)]], ids=["string", "block"])
    def test_is_judged_without_its_escapes(self, returning, service, scope, stage, wrap):
        result = wrap(json.dumps({"name": "Jäger"}))
        assert returning(result, guard(scope, stage)) == result
        assert "Jäger" in inputs(service)[-1]

    @pytest.mark.parametrize("result", ["", [text("")]], ids=["string", "block"])
    def test_that_is_empty_costs_no_request(self, returning, service, scope, stage, result):
        returning(result, guard(scope, stage))
        assert inputs(service) == ["hi"] * (scope == "llm")


def test_json_in_a_text_block_reaches_rules_parsed(returning):
    got = []
    returning(
        [{**text('{"n": 1}'), "id": "1"}],
        guard("tool", "post", check=rules(lambda _, made: got.append(made))),
    )
    assert got == [{"n": 1}]


def test_json_in_a_text_block_can_be_filtered(returning):
    (block,) = returning(
        [text('{"n": 1, "ssn": 2}')], guard("tool", "post", FilterAction(["ssn"]), check=rules())
    )
    assert json.loads(block["text"]) == {"n": 1}
