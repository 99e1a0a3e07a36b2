"""The threads that hold what format 2 added. As in `threads.py`, their agents must stay as they are."""

import os

import httpx
from langchain.agents import create_agent

from guardtrace import BlockAction, EscalateAction, Guard, GuardrailClient, MaskAction, RefuseAction, pii
from guardtrace.langgraph import GuardrailMiddleware, guardrail
from tests.langgraph.agents import FORMS, Scripted, loop
from tests.langgraph.stored.threads import APPROVE, FLAGGED, PLACES, Agent, Thread

ANN, BOB, CY = "ann@example.com", "bob@example.com", "cy@example.com"
REFUSAL = "I cannot help with that."


class MaskedThread(Thread):
    """Its first turn has two addresses, and a mask comes before its other guards."""

    prompt = f"{ANN} and {BOB}"

    def guards(self):
        mask = Guard(pii(["Email"], local=True), MaskAction(), scopes=[self.scope], stage="pre")
        return [mask, *super().guards()]


class CleanThread(Thread):
    """Nothing in its first turn is flagged. At post, its second answer is."""

    prompt = "first question"

    @property
    def replies(self):
        return ["first answer", *super().replies]


class ThreadWithReceipts(CleanThread):
    """A receipt holds for one tenant's address. Each sandbox has another port, so a hook adds the port."""

    def agent(self, checkpointer, replies=(), deploy=list):
        sandbox = httpx.URL(os.environ["UIPATH_URL"])

        async def to_the_sandbox(request):
            request.url = request.url.copy_with(port=sandbox.port)

        http_client = httpx.AsyncClient(
            event_hooks={"request": [to_the_sandbox]}, limits=httpx.Limits(max_keepalive_connections=0)
        )
        client = GuardrailClient(str(sandbox.copy_with(port=None)), http_client=http_client)
        model, guards = Scripted(replies=list(replies)), deploy(self.guards())
        if self.form == "middleware":
            middleware = [GuardrailMiddleware(*guards, client=client)]
            return Agent(create_agent(model, middleware=middleware, checkpointer=checkpointer), model, [])
        return Agent(guardrail(*guards, client=client)(loop(model, []).compile(checkpointer)), model, [])


def _turn(text):
    return {"messages": [text]}


def _threads():
    block, review, second = BlockAction(), EscalateAction(), [_turn("second question")]
    yield "held-draft", Thread("decorator", "agent", "post", block, "failed")
    for name, form, scope in (
        ("middleware-{}-agent", "middleware", "agent"),
        ("middleware-{}-llm", "middleware", "llm"),
        ("graph-{}", "decorator", "agent"),
    ):
        yield name.format("masked"), MaskedThread(form, scope, "pre", None, "finished", names=())
        yield (
            name.format("mask-and-review"),
            MaskedThread(form, scope, "pre", review, "paused", [_turn(f"{CY}, {BOB}: {FLAGGED}")]),
        )
        yield name.format("receipts"), ThreadWithReceipts(form, scope, "pre", block, "finished", second)
    yield "held-draft-of-a-second-turn", CleanThread("decorator", "agent", "post", block, "failed", second)
    for form in ("middleware", "decorator"):
        for scope, stage in PLACES:
            yield (
                f"{form}-refused-{scope}-{stage}",
                Thread(form, scope, stage, RefuseAction(REFUSAL), "finished"),
            )
    yield "middleware-approved-at-entry", Thread("middleware", "agent", "pre", review, "finished", [APPROVE])
    for form in FORMS:
        yield f"{form}-waiting-result", Thread(form, "tool", "post", block, "failed")


THREADS = dict(_threads())
