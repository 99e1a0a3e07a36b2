"""How a turn may end."""

from tests.scenarios.oracle.findings import Breach, Excuse
from tests.scenarios.oracle.promises import ENTRIES, FROM_MODELS
from tests.scenarios.oracle.work import explains_a_rejected_call

_CALLS_A_MODEL = ("summarisation", "selector")
_STOPPED = ("blocked", "refused")


def endings(scenario, record):
    for at, outcome in enumerate(record.outcomes):
        if finding := _Ending(scenario, record, outcome, record.outcomes[:at]).finding():
            yield finding


def _stays_in_history(piece):
    """Whether a pre guard may leave the piece as it is: a model wrote it, or a reviewer accepted it."""
    return piece.kind in (*FROM_MODELS, "summary", "edit") or piece.doubtful


class _Ending:
    def __init__(self, scenario, record, outcome, earlier):
        self.scenario = scenario
        self.record = record
        self.outcome = outcome
        self.earlier = earlier
        self.turn = scenario.turn(outcome.turn)
        self.guards = record.versions[outcome.version]

    def finding(self):
        kind = self.outcome.kind
        if kind == "unexpected" or (kind == "outage" and self.turn.trouble != "outage"):
            return self._breach("a run ended in an error that nothing explains")
        if kind == "unguardable":
            return self._excuse_for_config_error() or self._breach("an agent that can be guarded was refused")
        if self.turn.clean and kind != "answered":
            excuse = kind in _STOPPED and self._excuse_for_stopping()
            return excuse or self._breach("a clean turn did not pass")
        if kind == "blocked":
            return self._wrong_block()
        return self._wrong_answer() if kind == "answered" else None

    def _breach(self, kind):
        error = self.outcome.error
        ending = (
            f"{type(error).__name__}: {error}" if error else f"{self.outcome.kind}: {self.outcome.answer!r}"
        )
        return Breach(kind, f"{ending} in turn {self.turn.number}")

    # An answer.

    def _wrong_answer(self):
        if any(end.turn == self.turn.number for end in self.earlier):
            return None  # After a failure, `invoke(None)` may find nothing left to do.
        if not self.outcome.answer:
            return self._breach("a run ended with no answer and no error")
        if self._must_stop():
            return self._breach("a flagged prompt was answered in place of a violation")
        if self._ignored_a_block():
            return self._breach("a run went on after a guard that blocks had fired")
        if self.turn.clean and not self.scenario.uses("model limit"):
            read = {
                seen.id
                for each in self.record.arrivals
                if each.receiver == "model"
                for seen in each.sightings
            }
            if self.turn.prompts[-1].id not in read or self.turn.steps[-1].text.id not in self.outcome.answer:
                return self._breach("a clean turn lost its prompt or its answer")
        return None

    def _must_stop(self):
        """A placeholder may stand in for history, but the caller must hear of a blocked new prompt."""
        actions = {
            guard.action
            for guard in self.guards
            if guard.is_judge and guard.place in (("agent", "pre"), ("llm", "pre"))
        }
        return (
            any(piece and piece.flagged for piece in (*self.turn.prompts, self.turn.file))
            and self.outcome.version == self.record.turn_versions[self.turn.number]
            and bool(actions)
            and "rewrite" not in actions
            and not self.scenario.uses("summarisation")
        )

    def _ignored_a_block(self):
        """Such as a block inside a tool, which a framework turns into the tool's error text."""
        if self.record.version or any(guard.action not in ("block", "mask") for guard in self.guards):
            return False  # Another guard may have decided first.
        flagged = [(rule, self.scenario.pieces[name]) for rule, name in self.outcome.flagged]
        return not self.scenario.uses("summarisation") and any(
            guard.rule == rule and piece.turn == self.turn.number and piece.kind in ENTRIES[guard.place]
            for rule, piece in flagged
            for guard in self.guards
            if sum(other.rule == rule for other in self.guards) == 1
        )

    # A violation.

    def _wrong_block(self):
        name = self.outcome.error.verdict.guardrail
        blockers = [guard for guards in self.record.versions for guard in guards if guard.rule == name]
        if any(map(self._may_block, blockers)):
            return None
        return self._breach(
            f"a guard blocked whose action is {'/'.join(sorted({g.action for g in blockers}))}"
        )

    def _may_block(self, guard):
        if guard.action == "refuse":  # It blocks where there is no place for a message.
            return self.scenario.form not in ("middleware", "agents-sdk") or self.scenario.uses(
                *_CALLS_A_MODEL, "human in the loop"
            )
        if guard.action == "review":
            rejects = self.turn.decision in ("reject", "explain")
            explains = explains_a_rejected_call(self.scenario, self.record, self.outcome)
            return (rejects and not explains) or self._only_watches(guard)
        return guard.action == "block"

    def _excuse_for_stopping(self):
        """Why a clean turn may be blocked or refused after all, if it may."""
        scenario, pieces = self.scenario, self.scenario.pieces
        # A file counts as judged only by a clean turn: a rewrite lets it through, and changes nothing.
        settled = {
            (rule, name)
            for end in self.earlier
            for rule, name in end.flagged
            if end.kind in ("answered", *_STOPPED)
            if pieces[name].kind != "file" or scenario.turn(end.turn).clean
        }
        unfinished = {end.turn for end in self.earlier if end.kind != "answered"}
        left_over = any(pieces[name].turn in unfinished for _, name in self.outcome.flagged - settled)
        if left_over and scenario.history == "checkpointer":
            return Excuse("a clean turn stopped, once, for a piece that an unfinished turn left unjudged")
        if scenario.uses("summarisation") and any(guard.place == ("llm", "pre") for guard in self.guards):
            # The summariser's prompt is one new text. A decorated model cannot change the history in it.
            quoted = [pieces[name] for _, name in self.outcome.flagged]
            if (quoted and "summariser" in scenario.decorated) or (
                scenario.form == "middleware" and any(map(_stays_in_history, quoted))
            ):
                return Excuse("a clean turn stopped because the summariser's prompt quotes a flagged piece")
        return None

    # A ConfigError.

    def _excuse_for_config_error(self):
        changing = [guard for guard in self.guards if guard.action in ("rewrite", "mask", "review")]
        if any(map(self._only_watches, changing)):
            return Excuse("a ConfigError for a guard that would change a call which it can only watch")
        return None

    def _only_watches(self, guard):
        """Whether the guard has cause to fire on a call that does not pass through the middleware."""
        if self.scenario.form != "middleware" or guard.scope == "agent":
            return False
        delegated = [call for call in self.turn.calls if call.inner]
        calls = [call.inner for call in delegated] + (delegated if guard.scope == "llm" else [])
        watched = [piece for call in calls for piece in (call.args, call.result)]
        if self.scenario.uses("human in the loop"):
            watched += [call.edit for call in self.turn.calls if call.edit]
        if self.scenario.uses("summarisation") and guard.scope == "llm":
            pieces = self.scenario.pieces.values()
            summaries = [piece for piece in pieces if piece.kind == "summary"]
            watched += filter(_stays_in_history, pieces) if guard.stage == "pre" else summaries
        mark = {"mask": "address", "review": "doubtful"}.get(guard.action, "flagged")
        edits = "edit" in self.turn.decision and any(piece.doubtful for piece in watched)
        return edits or any(getattr(piece, mark) and piece.id in self.record.origins for piece in watched)
