"""A file that a check could not read never counts as passed."""

import asyncio
import base64

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from guardtrace import Guard, GuardrailError, GuardrailViolation, custom_check
from tests.langgraph.agents import Scripted, build, call, echo_tool
from tests.langgraph.entering import guarded, sync_and_async
from tests.langgraph.received import all_seen
from tests.sandbox.pdfs import SCANNED_PAGE, pdf
from tests.support import BAD, judge

PDF = base64.b64encode(pdf(SCANNED_PAGE)).decode()
TEXT = {"type": "text", "text": "Read this."}
FILE = {"type": "file", "base64": PDF, "mime_type": "application/pdf"}
OPENAI_FILE = {
    "type": "file",
    "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF}"},
}


def own_check():
    return custom_check(lambda text: BAD in text, name="Own")


def assert_read_or_degraded(caught):
    assert isinstance(caught.value, GuardrailViolation) or caught.value.kind == "degraded"


@sync_and_async
@pytest.mark.parametrize("check", [judge, own_check])
def test_enforce_reads_a_pdf_in_openai_messages_or_is_degraded(client, check, way):
    def enforce(*content):
        given = Guard(check(), on_degraded="raise"), [{"role": "user", "content": list(content)}]
        return client.enforce_sync(*given) if way == "sync" else asyncio.run(client.enforce(*given))

    assert enforce(TEXT) == [{"role": "user", "content": [TEXT]}]
    with pytest.raises((GuardrailViolation, GuardrailError)) as caught:
        enforce(TEXT, OPENAI_FILE)
    assert_read_or_degraded(caught)


def test_a_custom_check_reads_a_pdf_or_is_degraded(form, run):
    agent = build(form, [Guard(own_check(), scopes=["llm"], on_degraded="raise")], model := Scripted())
    assert run(agent, HumanMessage([TEXT]))["messages"][-1].text == "done"
    with pytest.raises((GuardrailViolation, GuardrailError)) as caught:
        run(agent, HumanMessage([TEXT, FILE]))
    assert_read_or_degraded(caught)
    assert PDF not in all_seen(model)


@pytest.mark.parametrize("place", ["tool result", "resent history"])
def test_an_unread_file_outside_the_users_turn_is_withheld(run, place):
    model = Scripted(replies=[call({"text": "a"})] if place == "tool result" else [])
    history = [HumanMessage([TEXT, FILE]), AIMessage("I have.")] if place == "resent history" else []
    run(guarded(model, Guard(judge()), tools=[echo_tool([], lambda _: [TEXT, FILE])]), [*history, "hi"])
    assert "Read this." in all_seen(model)
    assert PDF not in all_seen(model)
