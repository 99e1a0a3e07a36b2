"""Turns a seed into a scenario."""

import itertools
import random

from tests.scenarios.pieces import ADDRESSES, Piece
from tests.scenarios.scenario import (
    AGENT_SCOPE_FORMS,
    FORMS,
    GUARDS,
    LANGGRAPH_FORMS,
    Call,
    Deploy,
    GuardPlan,
    Scenario,
    Step,
    Turn,
)

STOCK = (
    "model retry",
    "fallback",
    "summarisation",
    "human in the loop",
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
_FORM_WEIGHTS = (9, 4, 2, 3, 1, 3, 3)
_JUDGES_ACTIONS = ("block", "block", "refuse", "rewrite")
_DECISIONS = ("approve", "approve", "edit", "flagged edit", "flagged edit", "reject", "explain")
_REVIEWED_KINDS = ("prompt", "reply", "args", "result", "brief", "report")


def plan(seed):
    return _Planner(seed).scenario()


def seeds_of(forms, start=0):
    """The seeds whose scenario has one of these forms."""
    return (seed for seed in itertools.count(start) if _Planner(seed).form in forms)


class _Planner:
    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        self.form = self.random.choices(FORMS, _FORM_WEIGHTS)[0]
        self.in_langgraph = self.form in LANGGRAPH_FORMS
        self.masks = self.chance(0.35)
        self.reviews = self.chance(0.25)
        self.subagent = self.form != "conversation" and self.chance(0.25)
        self.pieces = {}
        self.numbers = itertools.count(1)
        self.letters = iter("ABCDEF")
        self.turn = 0
        self.risk = 0.0

    def chance(self, share):
        return self.random.random() < share

    def scenario(self):
        pick = self.random.choice
        stored = self.chance(0.5) or (self.reviews and self.in_langgraph)
        history = "checkpointer" if stored and self.in_langgraph else pick(("transcript", "messages"))
        asynchronous = self.chance(0.5) or self.form == "agents-sdk"
        has_events = asynchronous and self.in_langgraph
        reading = pick(("invoke", "invoke", "stream", "events" if has_events else "stream"))
        troubles = ["outage", *["cancel"] * asynchronous, *["leave"] * (reading != "invoke")]
        turns = [self.a_turn(troubles) for _ in range(pick((1, 1, 2, 3)))]
        last, *spare = (self.a_turn(()) for _ in range(4))
        helpers = [role for role in ("fallback", "summariser", "selector", "subagent") if self.chance(0.5)]
        guards = self.guards()
        return Scenario(
            seed=self.seed,
            form=self.form,
            guards=guards,
            deploy=self.deploy(guards, last.number),
            middleware=self.middleware(stored),
            decorated=frozenset(["main", *helpers] if self.form == "decorators" else ()),
            variant=self.chance(0.5),
            subagent=self.subagent,
            stored=stored,
            history=history,
            asynchronous=asynchronous,
            reading=reading,
            turns=(*turns, last),
            spare_turns=tuple(spare),
            pieces=self.pieces,
        )

    def guards(self):
        """A mask tends to come first and a review last, as in an application."""
        judges = self.random.randint(1, 2 if self.masks or self.reviews else 3)
        actions = [self.random.choice(_JUDGES_ACTIONS) for _ in range(judges)]
        actions = [*["mask"] * self.masks, *actions, *["review"] * self.reviews]
        if self.chance(0.2):
            self.random.shuffle(actions)
        guards = []
        for action in actions:
            guards.append(self.guard(action, guards))
        return tuple(dict.fromkeys(guards))

    def guard(self, action, others):
        scopes = ("agent",) if self.form in AGENT_SCOPE_FORMS else ("agent", "llm", "tool")
        scope, stage = self.random.choice(scopes), self.random.choice(("pre", "post"))
        if others and (self.masks or self.reviews) and self.chance(0.5):  # Then their order matters.
            neighbour = self.random.choice(others)
            scope, stage = neighbour.scope if self.chance(0.6) else scope, neighbour.stage
        if action in ("mask", "review"):
            rule = action
        else:  # Beside a mask, each judge has its own rule, so that a request shows which guard sent it.
            rule = f"rule-{next(self.letters) if self.masks else self.random.choice('AB')}"
        return GuardPlan(
            scope, stage, action, rule, "lookup" if scope == "tool" and self.chance(0.3) else None
        )

    def deploy(self, guards, last_turn):
        in_review = self.reviews and self.in_langgraph and self.chance(0.4)
        if not in_review and not self.chance(0.15):
            return None
        changed = list(guards)
        change = self.random.choice(("add", "add", "remove", "reorder")) if len(guards) > 1 else "add"
        if change == "add":
            added = self.guard(self.random.choice((*_JUDGES_ACTIONS, *["mask"] * self.masks)), guards)
            changed.insert(self.random.randint(0, len(guards)), added)
        elif change == "remove":
            changed.remove(self.random.choice([each for each in guards if each.action != "review"]))
        else:
            changed.reverse()
        return Deploy(tuple(dict.fromkeys(changed)), None if in_review else self.random.randint(2, last_turn))

    def middleware(self, stored):
        if self.form == "nodes" or not self.in_langgraph:
            return ()
        usable = [name for name in STOCK if name != "human in the loop" or stored]
        chosen = self.random.sample(usable, self.random.randint(0, 4))
        after_guards = 0
        if self.form == "middleware":
            after_guards = self.random.randint(1, len(chosen) + 1)
            chosen.insert(after_guards - 1, GUARDS)
        if self.chance(0.25):
            chosen.insert(self.random.randint(after_guards, len(chosen)), "retrieval")
        return tuple(chosen)

    def a_turn(self, troubles):
        """With no `troubles` to choose from, the turn is clean: nothing is flagged, and nothing fails."""
        self.turn += 1
        self.risk = self.random.choice((0.1, 0.2, 0.4)) / (1 + self.reviews) if troubles else 0.0
        prompts = tuple(self.piece("prompt") for _ in range(1 + self.chance(0.25)))
        rounds = self.random.choice((0, 1, 1, 2) if troubles else (0, 0, 0, 1))
        widths = [1 + self.chance(0.3) for _ in range(rounds)]
        return Turn(
            number=self.turn,
            clean=not troubles,
            prompts=prompts,
            file=self.file() if self.chance(0.12) else None,
            steps=tuple(self.step(width) for width in (*widths, 0)),
            context=self.piece("context"),
            summary=self.piece("summary"),
            trouble=self.random.choice(troubles) if self.mishap(0.3) else None,
            at=self.random.choice((1, 1, 2, 2, 3, 4)),
            again=self.mishap(0.4),
            restart=self.turn > 1 and self.chance(0.1),
            decision=self.random.choice(_DECISIONS) if troubles else "approve",
        )

    def step(self, width):
        text, calls = self.piece("reply"), tuple(self.call() for _ in range(width))
        return Step(text, calls, fails=self.mishap(0.08), hands_off=self.chance(0.25))

    def call(self):
        if self.subagent and self.chance(0.6):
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
        flagged = self.chance(self.risk * weight)
        doubtful = self.reviews and kind in _REVIEWED_KINDS and not flagged and self.mishap(0.45)
        address = self.random.choice(ADDRESSES) if kind == "prompt" or self.chance(0.6) else None
        return self.add(kind, flagged=flagged, doubtful=doubtful, address=address)

    def file(self):
        kind = self.random.choice(("image", "pdf", *["file"] * 2 * self.in_langgraph))
        return self.add(kind, flagged=kind == "file" and self.mishap(0.5))

    def add(self, kind, **marks):
        name = f"{kind}_{self.seed}_{next(self.numbers)}"
        self.pieces[name] = Piece(kind, name, self.turn, **marks)
        return self.pieces[name]
