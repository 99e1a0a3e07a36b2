"""Decides what each model, tool and reviewer does next, in any framework, and records what they receive."""

import uuid
from typing import NamedTuple

from tests.scenarios.guards import map_strings
from tests.scenarios.pieces import edit, sightings
from tests.scenarios.record import EXPLANATION


class ScriptedFailure(ConnectionError):
    """A model's or a tool's own failure."""


class Prompt(NamedTuple):
    text: str
    calls: set[str]
    results: set[str]
    """The ids of the calls that have a result."""


class ToolCall(NamedTuple):
    id: str
    tool: str
    text: str


class Reply(NamedTuple):
    text: str
    calls: tuple[ToolCall, ...] = ()

    @property
    def chunks(self):
        """The text in a few chunks, none of which splits a piece."""
        return self.text.partition(" for ")


def new_id():
    return uuid.uuid4().hex


class Script:
    def __init__(self, scenario, record):
        self.scenario = scenario
        self.record = record
        self.turn = None
        self.failures = 0
        """How often a tool has raised."""
        self._steps = []
        self._done = set()
        self._calls = {}

    def begin(self, turn):
        self.turn, self._steps = turn, list(turn.steps)
        self.record.began(turn)
        for call in turn.calls:
            self._calls.update({piece.id: call for piece in (call.args, call.edit) if piece})
            if call.inner:
                self._calls[call.inner.args.id] = call.inner
                self.record.nested |= {call.inner.args.id, call.inner.result.id}

    def call_for(self, text):
        """The call whose arguments are in the text. In a subagent's prompt, that is the outer one."""
        calls = [self._calls[seen.id] for seen in sorted(sightings(text)) if seen.id in self._calls]
        return max(calls, key=lambda call: bool(call.inner), default=None)

    def read(self, role, prompt):
        unpaired = prompt.calls != prompt.results
        self.record.arrived("model", role, prompt.text, nested=role == "subagent", unpaired=unpaired)

    def hands_off(self):
        return bool(self._steps) and self._steps[0].hands_off

    def reply(self, role, prompt):
        self.read(role, prompt)
        if role == "summariser":
            return self._say(role, self.turn.summary)
        if role == "subagent":
            call = self.call_for(prompt.text)
            if call is None or call.inner is None:
                return Reply("No task.")
            return self._say(role, call.result) if prompt.results else self._say(role, None, [call.inner])
        if not self._steps:
            return Reply("Nothing more.")
        step = self._steps[0]
        if step.fails and self._first_time(step):
            self.record.note(f"model ({role}) fails")
            raise ScriptedFailure("the model is down")
        del self._steps[0]
        self.record.replies[self.turn.number, prompt.text, frozenset(prompt.results)] += 1
        return self._say(role, step.text, step.calls)

    def run(self, tool, text):
        call = self.enter(tool, text)
        if call is None:
            return "Nothing found."
        if call.failure and self._first_time(call):
            self.failures += 1
            self.record.wrote(tool, call.failure)
            self.record.note(f"tool ({tool}) raises {call.failure}")
            raise ScriptedFailure(f"{call.failure}")
        self.record.wrote(tool, call.result)
        return self.leave(tool, call, f"Found {call.result} there.")

    def enter(self, tool, text):
        call = self.call_for(text)
        self.record.arrived("tool", tool, text, nested=bool(call) and call.args.id in self.record.nested)
        return call

    def leave(self, tool, call, result):
        if call:
            self.record.runs[call.args.id] += 1
        self.record.note(f"tool ({tool}) returns {result!r}")
        return result

    def review(self, question):
        """The answer to a guard's `EscalateAction`."""
        decision = self.turn.decision
        self.record.reviewed(repr(question["data"]), decision)
        if decision == "approve":
            return "approve" if self.scenario.variant else {"action": "approve"}
        if decision in ("edit", "flagged edit"):
            data = map_strings(question["data"], lambda text: edit(text, decision == "flagged edit"))
            return {"action": "edit", "data": data}
        return {"action": "reject", "message": EXPLANATION} if decision == "explain" else {"action": "reject"}

    def _say(self, role, text, calls=()):
        pieces = [piece for piece in (text, *(call.args for call in calls)) if piece]
        self.record.wrote(role, *pieces)
        self.record.note(f"model ({role}) says {pieces}")
        return Reply(
            f"Well, {text} for you." if text else "",
            tuple(ToolCall(new_id(), call.tool, f"{call.args}") for call in calls),
        )

    def _first_time(self, failing):
        first = failing not in self._done
        self._done.add(failing)
        return first
