"""A file in a message that the check could not read does not go on."""

import pytest
from langchain_core.messages import HumanMessage

from guardtrace import Guard, LogAction, MaskAction, custom_check, pii
from tests.langgraph.agents import Scripted, build
from tests.langgraph.received import WITHHELD, all_seen, last_prompt
from tests.support import judge

BYTES = "UEsDBAAAAP8="
DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
FILES = {
    "docx": {"type": "file", "base64": BYTES, "mime_type": DOCX},
    "pdf": {"type": "file", "base64": BYTES, "mime_type": "application/pdf"},
    "image": {"type": "image", "base64": BYTES, "mime_type": "image/png"},
}
GUARDS = {
    "mask": lambda: Guard(pii(["Email"], local=True), MaskAction(), scopes=["llm"]),
    "judge": lambda: Guard(judge(), scopes=["llm"]),
    "function": lambda: Guard(custom_check(lambda text: False), scopes=["agent"]),
}


def upload(kind="pdf"):
    return HumanMessage([{"type": "text", "text": "Read this."}, FILES[kind]])


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("guard", GUARDS)
def test_it_gives_way_to_a_note_and_the_turn_goes_on(form, run, evaluations, guard, kind):
    result = run(build(form, [GUARDS[guard]()], model := Scripted()), upload(kind))
    assert [block["text"] for block in last_prompt(model)[0]] == ["Read this.", WITHHELD]
    assert result["messages"][-1].text == "done"
    assert (evaluations[0]["guardrail.attachments.withheld"], evaluations[0]["guardrail.degraded"]) == (
        1,
        True,
    )


@pytest.mark.parametrize("guard", GUARDS)
def test_it_stays_out_when_the_history_is_sent_again(form, run, guard):
    agent = build(form, [GUARDS[guard]()], model := Scripted(), checkpointer=False)
    run(agent, upload())
    for _ in range(2):
        run(agent, [upload(), ("ai", "done"), "And now?"])
    assert (len(model.seen), BYTES in all_seen(model)) == (3, False)


@pytest.mark.parametrize(
    "guard",
    [
        lambda: Guard(judge(), scopes=["llm"], on_degraded="allow"),
        lambda: Guard(judge(), LogAction(), scopes=["llm"]),
        lambda: Guard(judge(applies_to="Prompts"), scopes=["llm"]),
    ],
    ids=["allow", "log", "out of scope"],
)
def test_it_goes_on_where_the_guard_says_so(form, run, evaluations, guard):
    run(build(form, [guard()], model := Scripted()), upload())
    assert BYTES in all_seen(model)
    assert "guardrail.attachments.withheld" not in evaluations[0]


def test_what_one_guard_allowed_is_withheld_by_a_stricter_one(form, run):
    run(build(form, [Guard(judge(), scopes=["llm"], on_degraded="allow")], Scripted()), upload())
    run(build(form, [GUARDS["judge"]()], model := Scripted()), [upload(), ("ai", "done"), "And now?"])
    assert BYTES not in all_seen(model)
