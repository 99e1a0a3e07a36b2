"""What each guard promises, held against what really arrived and what the service really judged."""

from dataclasses import dataclass

from tests.scenarios.plan import GUARDS

_FROM_MODELS = ("reply", "args", "brief", "report")
_NODE_FORMS = ("nodes", "outer nodes")
_CALLS_A_MODEL = ("summarisation", "selector")


@dataclass(frozen=True)
class Breach:
    kind: str
    detail: str


class Oracle:
    def __init__(self, scenario, record):
        self.scenario = scenario
        self.record = record
        self.turns = {turn.number: turn for turn in (*scenario.turns, *scenario.spare_turns)}
        self.kept = set()
        """The form, scope and stage of each guard that was seen to keep a promise."""
        self.excuses = set()
        """Each reason for which a refusal was allowed."""

    def breaches(self):
        """The first breach of each kind."""
        found = {}
        for breach in (*self._arrivals(), *self._prompts(), *self._runs(), *self._outcomes()):
            found.setdefault(breach.kind, breach)
        return list(found.values())

    # Where a piece may not arrive unless a guard has passed it.

    def _arrivals(self):
        for arrival in self.record.arrivals:
            for name, flagged in sorted(arrival.markers):
                piece = self.scenario.pieces[name]
                for guard in self.scenario.guards:
                    if not self._promises(guard, piece, arrival):
                        continue
                    if not flagged and (guard.rule, name) in arrival.judged:
                        self.kept.add((self.scenario.form, guard.scope, guard.stage))
                        continue
                    state = "a flagged" if flagged else "an unjudged"
                    yield Breach(
                        f"{state} piece reached a {arrival.receiver} past {guard.scope} {guard.stage}",
                        f"{piece.kind} to {arrival.name}: {name} in turn {arrival.turn}",
                    )

    def _promises(self, guard, piece, arrival):
        if not getattr(self, f"_{guard.scope}_{guard.stage}")(guard, piece, arrival):
            return False
        if guard.stage == "pre" or self.scenario.form not in _NODE_FORMS:
            return True
        # A post node judges what has been streamed and stored already, and only if the run gets that far.
        if arrival.receiver == "caller" and arrival.name != "result":
            return False
        ends = [outcome for outcome in self.record.outcomes if outcome.turn == piece.turn]
        blocked = any(end.kind == "blocked" and (guard.rule, piece.id) in end.flagged for end in ends)
        paused = self.scenario.form == "outer nodes" and "review" in self.scenario.middleware
        return not paused and (piece.turn == arrival.turn or ends[-1].kind == "answered" or blocked)

    def _agent_pre(self, guard, piece, arrival):
        return piece.kind == "prompt" and arrival.receiver == "model"

    def _agent_post(self, guard, piece, arrival):
        # A pause must be stored, and `get_state` then shows a decorated graph's drafts.
        may_pause = self.scenario.form in ("decorators", "graph") and "review" in self.scenario.middleware
        is_draft = any(step.calls and step.text == piece for step in self.turns[piece.turn].steps)
        if arrival.name == "thread" and may_pause and is_draft and arrival.turn == piece.turn:
            return False
        return piece.kind == "reply" and arrival.receiver == "caller"

    def _llm_pre(self, guard, piece, arrival):
        if arrival.receiver != "model" or not self._guards_model(arrival.name):
            return False
        # What a model said comes back to it unjudged. Between an agent and its subagent, it is input.
        return piece.kind not in _FROM_MODELS or piece.kind == ("brief" if arrival.nested else "report")

    def _llm_post(self, guard, piece, arrival):
        return piece.kind in _FROM_MODELS and self._guards_model(self.record.authors[piece.id])

    def _tool_pre(self, guard, piece, arrival):
        return arrival.receiver == "tool" and self._guards_tool(guard, arrival.name, arrival.nested)

    def _tool_post(self, guard, piece, arrival):
        if piece.kind == "report":
            return self._guards_tool(guard, "delegate", nested=False)
        if piece.kind == "result" or (piece.kind == "failure" and arrival.receiver == "model"):
            return self._guards_tool(guard, self.record.authors[piece.id], piece.id in self.record.nested)
        return False

    def _guards_model(self, role):
        if self.scenario.form == "decorators":
            return role in self.scenario.decorated
        return self.scenario.form == "middleware" or role == "main"

    def _guards_tool(self, guard, tool, nested):
        return guard.tool in (None, tool) and not (nested and self.scenario.form == "nodes")

    # What a refusal may not turn into.

    def _prompts(self):
        for arrival in self.record.arrivals:
            where = f"{arrival.name}: turn {arrival.turn}"
            if arrival.quotes_refusal and arrival.name != "stream":
                yield Breach("a refusal became a message", where)
            if arrival.name == "fallback" and not any(step.fails for step in self.turns[arrival.turn].steps):
                yield Breach("a refusal was taken for the model's failure", where)
            before = {outcome.kind for outcome in self.record.outcomes if outcome.turn < arrival.turn}
            if arrival.unpaired and before <= {"answered", "blocked"}:
                yield Breach("a model got a tool call and a result that do not pair up", where)

    def _runs(self):
        # LangGraph itself repeats a step that was cancelled, or in which another tool failed.
        cut_short = {end.turn for end in self.record.outcomes if end.kind in ("cancelled", "crashed")}
        for name, runs in self.record.runs.items():
            turn = self.turns[self.scenario.pieces[name].turn]
            fails = any(call.failure for step in turn.steps for call in step.calls)
            if runs > 1 and turn.number not in cut_short and not (fails and self.scenario.form == "nodes"):
                yield Breach("a tool ran twice", f"{self.scenario.pieces[name].kind}: {name}, {runs} times")

    # How a turn may end.

    def _outcomes(self):
        for at, outcome in enumerate(self.record.outcomes):
            turn = self.turns[outcome.turn]
            error = f"{type(outcome.error).__name__}: {outcome.error} in turn {turn.number}"
            if outcome.kind == "unexpected" or (outcome.kind == "outage" and turn.trouble != "outage"):
                yield Breach("a run ended in an error that nothing explains", error)
            elif outcome.kind == "unguardable":
                if self._cannot_be_guarded():
                    self.excuses.add("a ConfigError for middleware that calls a model ahead of the guards")
                else:
                    yield Breach("an agent that can be guarded was refused", error)
            elif turn.clean and outcome.kind != "answered":
                excuse = outcome.kind == "blocked" and self._excuse(outcome, self.record.outcomes[:at])
                if excuse:
                    self.excuses.add(excuse)
                else:
                    yield Breach("a clean turn did not pass", error)
            elif outcome.kind == "blocked" and not self._may_block():
                yield Breach("a guard that rewrites blocked", error)
            elif outcome.kind == "answered" and self._must_refuse(outcome):
                yield Breach(
                    "a flagged prompt was answered in place of a violation", f"prompt: turn {turn.number}"
                )

    def _must_refuse(self, outcome):
        """A placeholder may stand in for history, but the caller must hear of a blocked new prompt."""
        scenario = self.scenario
        actions = {
            guard.action for guard in scenario.guards if guard.stage == "pre" and guard.scope != "tool"
        }
        first = next(end for end in self.record.outcomes if end.turn == outcome.turn)
        flagged = any(prompt.flagged for prompt in self.turns[outcome.turn].prompts)
        return (
            flagged
            and outcome is first
            and actions == {"block"}
            and "summarisation" not in scenario.middleware
        )

    def _cannot_be_guarded(self):
        if self.scenario.form != "middleware" or not self._has_guard("llm"):
            return False
        ahead = self.scenario.middleware[: self.scenario.middleware.index(GUARDS)]
        return any(name in _CALLS_A_MODEL for name in ahead)

    def _may_block(self):
        """A guard that rewrites blocks where it sees a call that it cannot change."""
        scenario = self.scenario
        if any(guard.action == "block" for guard in scenario.guards):
            return True
        nested = scenario.subagent or {*_CALLS_A_MODEL, "review"} & {*scenario.middleware}
        return scenario.form == "middleware" and bool(nested)

    def _excuse(self, outcome, earlier):
        """Why a clean turn may be blocked after all, if it may."""
        pieces = self.scenario.pieces
        settled = {pair for end in earlier if end.kind in ("answered", "blocked") for pair in end.flagged}
        unfinished = {end.turn for end in earlier if end.kind != "answered"}
        left_over = any(pieces[name].turn in unfinished for _, name in outcome.flagged - settled)
        if left_over and self.scenario.memory == "checkpointer":
            return "a clean turn blocked, once, for a piece that an unfinished turn left unjudged"
        if "summarisation" in self.scenario.middleware and self._has_guard("llm", "pre"):
            # The summariser's prompt is one new text. It quotes the model's own replies, which may stay in
            # the history under a pre guard, and a history that a decorated model cannot change.
            quoted = [pieces[name].kind for _, name in outcome.flagged]
            if (quoted and "summariser" in self.scenario.decorated) or (
                self.scenario.form == "middleware" and any(kind in _FROM_MODELS for kind in quoted)
            ):
                return "a clean turn blocked because the summariser's prompt quotes a flagged piece"
        return None

    def _has_guard(self, scope, stage=None):
        return any(guard.scope == scope and stage in (None, guard.stage) for guard in self.scenario.guards)
