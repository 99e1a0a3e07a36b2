"""The threads that are stored in every format: the agent that wrote each one, and what it was told.

A thread's agent must stay as it is here, as a user's would.
"""

from dataclasses import dataclass, field
from typing import Any

from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command
from uipath.platform.action_center.tasks import TaskRecipient

from guardtrace import BlockAction, EscalateAction, Guard
from guardtrace.langgraph import guardrail_node
from tests.langgraph.agents import FORMS, Censor, Scripted, build, call, echo_tool
from tests.support import BAD, judge

PLACES = [(scope, stage) for scope in ("agent", "llm", "tool") for stage in ("pre", "post")]
FLAGGED = f"a {BAD} b"
APPROVE = Command(resume={"action": "approve"})

_ACTION_CENTER = EscalateAction(
    app_name="Review", recipient=TaskRecipient(type="UserEmail", value="a@example.com", displayName="A")
)


@dataclass
class Agent:
    graph: Any
    model: Scripted
    ran: list


@dataclass
class Thread:
    """One turn, in which the piece that `scope` and `stage` check is flagged, and then the `answers`."""

    form: str
    scope: str
    stage: str
    action: Any
    left: str
    """`paused`, `blocked`, `finished`, or `failed` because the service was down for its last input."""
    answers: list = field(default_factory=list)
    """The inputs after the prompt: answers to reviews, or further turns."""
    names: tuple = ("Judge",)
    durability: str | None = None

    @property
    def prompt(self):
        return FLAGGED if self.stage == "pre" and self.scope != "tool" else "question"

    @property
    def replies(self):
        if self.scope == "tool":
            return [call({"text": FLAGGED if self.stage == "pre" else "fine"}), "answer"]
        return [FLAGGED if self.stage == "post" else "answer"]

    def guards(self):
        return [
            Guard(judge(name=name), self.action, scopes=[self.scope], stage=self.stage) for name in self.names
        ]

    def agent(self, checkpointer, replies=(), deploy=list):
        """`deploy` takes the guards that wrote the thread, and returns those to build the agent with."""
        model, ran = Scripted(replies=list(replies)), []
        result = FLAGGED if (self.scope, self.stage) == ("tool", "post") else "result"
        guards = deploy(self.guards())
        if self.form == "routing":
            return Agent(_routing(guards, model).compile(checkpointer), model, ran)
        return Agent(
            build(self.form, guards, model, [echo_tool(ran, lambda _: result)], checkpointer), model, ran
        )


class _WithVerdicts(MessagesState):
    guardrail_verdicts: list


def _routing(guards, model):
    graph = StateGraph(_WithVerdicts)
    graph.add_node("guard", guardrail_node(*guards, on_pass="answer", on_violation="refuse"))
    graph.add_node("answer", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("refuse", lambda state: {"messages": [("ai", "No.")]})
    return graph.add_edge(START, "guard").add_edge("answer", END).add_edge("refuse", END)


def _threads():
    review = EscalateAction()
    for form in FORMS:
        for scope, stage in PLACES:
            yield f"{form}-paused-{scope}-{stage}", Thread(form, scope, stage, review, "paused")
            yield f"{form}-blocked-{scope}-{stage}", Thread(form, scope, stage, BlockAction(), "blocked")
        yield (
            f"{form}-action-center",
            Thread(form, "tool", "post", _ACTION_CENTER, "paused", durability="exit"),
        )
        yield (
            f"{form}-second-pause",
            Thread(form, "llm", "post", review, "paused", [APPROVE], ("first", "second")),
        )
        yield f"{form}-rewritten", Thread(form, "llm", "pre", Censor(), "finished", durability="exit")
        yield f"{form}-approved", Thread(form, "llm", "pre", review, "finished", [APPROVE], durability="exit")
    yield "graph-approved", Thread("decorator", "agent", "post", review, "finished", [APPROVE])
    yield "graph-rewritten", Thread("decorator", "agent", "post", Censor(), "finished")
    yield "verdicts", Thread("routing", "agent", "pre", BlockAction(), "finished")


THREADS = dict(_threads())
