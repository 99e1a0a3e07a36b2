"""A deploy that changes the guards loses nothing that a thread waits for or remembers."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from guardtrace import EscalateAction, Guard, GuardrailClient, LogAction, MaskAction, pii
from tests.langgraph.agents import Scripted, build
from tests.langgraph.received import last_prompt
from tests.support import BAD, judge

DEPLOYS = {
    "adds one that logs": lambda guards: [Guard(judge(name="New"), LogAction()), *guards],
    "removes the review": lambda guards: guards[:1],
}


@pytest.mark.parametrize("deploy", DEPLOYS)
@pytest.mark.parametrize("scope", ["agent", "llm"])
def test_a_waiting_review_is_answered_and_placeholders_go_on(run, scope, deploy):
    def deployed(change):
        guards = [
            Guard(pii(["Email"], local=True), MaskAction(), scopes=[scope], stage="pre"),
            Guard(judge(), EscalateAction(), scopes=[scope], stage="pre"),
        ]
        client = GuardrailClient()
        return build("middleware", [each.using(client) for each in change(guards)], model, (), saver)

    model, saver = Scripted(), InMemorySaver()
    run(deployed(list), "ann@example.com, bob@example.com")
    assert run(deployed(list), BAD)["__interrupt__"]
    agent = deployed(DEPLOYS[deploy])
    assert run(agent, Command(resume="approve"))["messages"][-1].text == "done"
    run(agent, "bob@example.com")
    assert last_prompt(model)[2:] == [BAD, "done", "[Email_2]"]
