"""Turns a seed into a scenario: an agent, its guards, and all that will be said in each turn."""

import itertools
import random
import re
from dataclasses import dataclass

from tests.support import BAD

FORMS = ("middleware", "decorators", "graph", "nodes", "outer nodes")
"""`graph` is a decorated graph alone. `nodes` is a custom tool loop; `outer nodes` stand around an agent."""

STOCK = (
    "model retry",
    "fallback",
    "summarisation",
    "review",
    "tool retry",
    "tool errors",
    "selector",
    "model limit",
    "tool limit",
    "context editing",
    "dynamic prompt",
    "pii",
    "todo list",
)
GUARDS = "GUARDS"
"""Where `GuardrailMiddleware` stands among the stock middleware."""

_MARKER = re.compile(rf"([a-z]+_\d+_\d+)(-{BAD})?")


def markers(text):
    """The id of each piece in the text, and whether it is still flagged there."""
    return {(name, bool(flag)) for name, flag in _MARKER.findall(text)}


@dataclass(frozen=True, repr=False)
class Piece:
    """A text that occurs nowhere else. A rewrite takes its flag away and leaves its id."""

    kind: str
    id: str
    turn: int
    flagged: bool

    def __repr__(self):
        return f"{self.id}-{BAD}" if self.flagged else self.id


@dataclass(frozen=True)
class Call:
    """A tool call. With `inner`, it goes to a subagent, which makes that call and answers with `result`."""

    tool: str
    args: Piece
    result: Piece
    failure: Piece | None = None
    """What the tool raises on its first run."""
    decision: str = "approve"
    edit: Piece | None = None
    inner: "Call | None" = None


@dataclass(frozen=True)
class Step:
    """One reply of the agent's model. If it `fails`, the model raises once before it gives the reply."""

    text: Piece
    calls: tuple[Call, ...]
    fails: bool


@dataclass(frozen=True)
class Turn:
    number: int
    clean: bool
    prompts: tuple[Piece, ...]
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


@dataclass(frozen=True)
class GuardPlan:
    scope: str
    stage: str
    action: str
    rule: str
    tool: str | None


@dataclass(frozen=True)
class Scenario:
    seed: int
    form: str
    guards: tuple[GuardPlan, ...]
    middleware: tuple[str, ...]
    decorated: frozenset[str]
    """The roles of the models that carry the LLM guards in the `decorators` form."""
    variant: bool
    """Picks between two common settings of a stock middleware."""
    subagent: bool
    memory: str
    """A `checkpointer`, or the caller resends its own `transcript` or the `messages` that it got back."""
    asynchronous: bool
    reading: str
    turns: tuple[Turn, ...]
    spare_turns: tuple[Turn, ...]
    """Clean turns, for when the last turn was rightly refused for something that an earlier one left."""
    pieces: dict[str, Piece]


def plan(seed):
    return _Planner(seed).scenario()


class _Planner:
    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        self.pieces = {}
        self.numbers = itertools.count(1)
        self.turn = 0
        self.risk = 0.0

    def chance(self, share):
        return self.random.random() < share

    def scenario(self):
        pick = self.random.choice
        form = self.random.choices(FORMS, weights=(8, 5, 2, 3, 1))[0]
        memory = pick(("checkpointer", "checkpointer", "transcript", "messages"))
        asynchronous = self.chance(0.5)
        reading = pick(("invoke", "invoke", "stream", "events" if asynchronous else "stream"))
        subagent = self.chance(0.25)
        troubles = ["outage", *["cancel"] * asynchronous, *["leave"] * (reading != "invoke")]
        turns = [self.a_turn(subagent, troubles) for _ in range(pick((1, 1, 2, 3)))]
        last, *spare = (self.a_turn(subagent, ()) for _ in range(4))
        helpers = [role for role in ("fallback", "summariser", "selector", "subagent") if self.chance(0.5)]
        return Scenario(
            seed=self.seed,
            form=form,
            guards=self.guards(form),
            middleware=self.middleware(form, memory),
            decorated=frozenset(["main", *helpers] if form == "decorators" else ()),
            variant=self.chance(0.5),
            subagent=subagent,
            memory=memory,
            asynchronous=asynchronous,
            reading=reading,
            turns=(*turns, last),
            spare_turns=tuple(spare),
            pieces=self.pieces,
        )

    def guards(self, form):
        scopes = ("agent",) if form in ("graph", "outer nodes") else ("agent", "llm", "tool")
        places = list(itertools.product(scopes, ("pre", "post")))
        return tuple(
            GuardPlan(
                scope,
                stage,
                action=self.random.choice(("block", "block", "rewrite")),
                rule=self.random.choice(("rule-A", "rule-B")),
                tool="lookup" if scope == "tool" and self.chance(0.3) else None,
            )
            for scope, stage in self.random.sample(places, self.random.randint(1, min(3, len(places))))
        )

    def middleware(self, form, memory):
        if form == "nodes":
            return ()
        usable = [name for name in STOCK if name != "review" or memory == "checkpointer"]
        chosen = self.random.sample(usable, self.random.randint(0, 4))
        if form == "middleware":
            chosen.insert(self.random.randint(0, len(chosen)), GUARDS)
        return tuple(chosen)

    def a_turn(self, subagent, troubles):
        """With no `troubles` to choose from, the turn is clean: nothing is flagged, and nothing fails."""
        self.turn += 1
        self.risk = self.random.choice((0.1, 0.2, 0.4)) if troubles else 0.0
        prompts = tuple(self.piece("prompt") for _ in range(1 + self.chance(0.25)))
        rounds = self.random.choice((0, 1, 1, 2) if troubles else (0, 0, 0, 1))
        widths = [1 + self.chance(0.3) for _ in range(rounds)]
        steps = tuple(
            Step(self.piece("reply"), tuple(self.call(subagent) for _ in range(width)), self.mishap(0.08))
            for width in (*widths, 0)
        )
        return Turn(
            number=self.turn,
            clean=not troubles,
            prompts=prompts,
            steps=steps,
            context=self.piece("context"),
            summary=self.piece("summary"),
            trouble=self.random.choice(troubles) if self.mishap(0.35) else None,
            at=self.random.choice((1, 1, 2, 2, 3, 4)),
            again=self.mishap(0.4),
            restart=self.turn > 1 and self.chance(0.1),
        )

    def call(self, subagent):
        if subagent and self.chance(0.6):
            inner = Call("lookup", self.piece("args"), self.piece("result"))
            return Call("delegate", self.piece("brief"), self.piece("report"), inner=inner)
        decision = self.random.choice(("approve", "edit", "edit", "redirect", "reject"))
        return Call(
            self.random.choice(("lookup", "send")),
            self.piece("args"),
            self.piece("result"),
            failure=self.piece("failure", weight=2) if self.mishap(0.12) else None,
            decision=decision,
            edit=self.piece("edit", weight=2) if decision in ("edit", "redirect") else None,
        )

    def mishap(self, share):
        return self.risk > 0 and self.chance(share)

    def piece(self, kind, weight=1):
        name = f"{kind}_{self.seed}_{next(self.numbers)}"
        self.pieces[name] = Piece(kind, name, self.turn, self.chance(self.risk * weight))
        return self.pieces[name]
