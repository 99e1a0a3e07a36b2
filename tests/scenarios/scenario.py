"""What a scenario consists of: an agent, its guards, and all that will be said in each turn."""

from dataclasses import dataclass

from tests.scenarios.pieces import Piece

LANGGRAPH_FORMS = ("middleware", "decorators", "graph", "nodes", "outer-nodes")
"""`graph` is a decorated graph alone. `nodes` is a custom tool loop; `outer-nodes` stand around an agent."""
FORMS = (*LANGGRAPH_FORMS, "conversation", "agents-sdk")
NODE_FORMS = ("nodes", "outer-nodes")
AGENT_SCOPE_FORMS = ("graph", "outer-nodes")
ONE_LIST_FORMS = ("middleware", "conversation", "agents-sdk")
"""These take guards of all scopes in one list, and apply them in its order where data enters the run."""

GUARDS = "GUARDS"
"""Where `GuardrailMiddleware` stands among the other middleware."""


@dataclass(frozen=True)
class GuardPlan:
    scope: str
    stage: str
    action: str
    """A judge's `block`, `refuse` or `rewrite`; a local `mask` of addresses; or a `review`."""
    rule: str
    """The check's name. Two guards with the same rule have the same check."""
    tool: str | None

    @property
    def place(self):
        return self.scope, self.stage

    @property
    def is_judge(self):
        return self.action in ("block", "refuse", "rewrite")

    def __str__(self):
        return f"{self.scope} {self.stage} {self.action} ({self.rule})" + f" of {self.tool}" * bool(self.tool)


@dataclass(frozen=True)
class Call:
    """A tool call. With `inner`, it goes to a subagent, which makes that call and answers with `result`."""

    tool: str
    args: Piece
    result: Piece
    failure: Piece | None = None
    """What the tool raises on its first run."""
    decision: str = "approve"
    """The answer to `HumanInTheLoopMiddleware`."""
    edit: Piece | None = None
    inner: "Call | None" = None


@dataclass(frozen=True)
class Step:
    """One reply of the agent's model. If it `fails`, the model raises once before it gives the reply."""

    text: Piece
    calls: tuple[Call, ...]
    fails: bool
    hands_off: bool
    """Whether an agent that can hand off does so first, and leaves this reply to the other agent."""


@dataclass(frozen=True)
class Turn:
    number: int
    clean: bool
    prompts: tuple[Piece, ...]
    file: Piece | None
    """Attached to the last prompt, or embedded in it."""
    steps: tuple[Step, ...]
    context: Piece
    summary: Piece
    trouble: str | None
    """An `outage` or a `cancel` at the service's request number `at`, or a reader who will `leave`."""
    at: int
    again: bool
    """Whether the caller follows an error with `invoke(None)`."""
    restart: bool
    """Whether the agent, its guards and their client are made anew before this turn."""
    decision: str
    """The answer to a guard's reviews: `approve`, `edit`, `flagged edit`, `reject` or `explain`."""

    @property
    def calls(self):
        return [call for step in self.steps for call in step.calls]


@dataclass(frozen=True)
class Deploy:
    """A restart with other guards."""

    guards: tuple[GuardPlan, ...]
    before_turn: int | None
    """With `None`, it happens while the first review waits."""


@dataclass(frozen=True)
class Scenario:
    seed: int
    form: str
    guards: tuple[GuardPlan, ...]
    deploy: Deploy | None
    middleware: tuple[str, ...]
    decorated: frozenset[str]
    """The roles of the models that carry the LLM guards in the `decorators` form."""
    variant: bool
    """Picks between two common settings of a middleware, a node or a loop."""
    subagent: bool
    stored: bool
    """Whether there is a thread that outlives a restart, in a checkpointer or a store."""
    history: str
    """It is in the `checkpointer`, or the caller resends its `transcript` or the `messages` that it got."""
    asynchronous: bool
    reading: str
    turns: tuple[Turn, ...]
    spare_turns: tuple[Turn, ...]
    """Clean turns, for when the last turn was rightly refused for something that an earlier one left."""
    pieces: dict[str, Piece]

    def turn(self, number):
        return (*self.turns, *self.spare_turns)[number - 1]

    def uses(self, *middleware):
        return any(name in self.middleware for name in middleware)
