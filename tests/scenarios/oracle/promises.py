"""Which guard keeps which piece from which receiver. It follows the guarantees in docs/langgraph.md."""

from tests.scenarios.scenario import NODE_FORMS, ONE_LIST_FORMS

FROM_MODELS = ("reply", "args", "brief", "report")
_FROM_THE_USER = ("prompt", "file", "image", "pdf")
_FROM_TOOLS = ("result", "report", "failure")
_MODELS = ("model", "embedder")

ENTRIES = {
    ("agent", "pre"): {"prompt": "turn"},
    ("llm", "pre"): {"prompt": "turn", "context": "model call", "summary": "model call"}
    | dict.fromkeys(_FROM_TOOLS, "result"),
    ("llm", "post"): dict.fromkeys(FROM_MODELS, "reply"),
    ("agent", "post"): {"reply": "reply"},
    ("tool", "pre"): dict.fromkeys(("args", "brief", "edit"), "tool call"),
    ("tool", "post"): dict.fromkeys(_FROM_TOOLS, "result"),
}
"""For a guard's scope and stage, the point of the run at which it judges each kind of piece."""

_LATER = {("agent", "pre"): 0, ("llm", "post"): 0, ("llm", "pre"): 2}
"""Of two guards that one piece passes, the one with the greater number is later. The others have 1."""


class Promises:
    def __init__(self, scenario, record):
        self.scenario = scenario
        self.record = record
        self.one_list = scenario.form in ONE_LIST_FORMS

    def keeps(self, guard, seen, arrival):
        """Whether the piece may arrive here only once the guard has dealt with it."""
        piece = self.scenario.pieces[seen.id]
        return (
            getattr(self, f"_{guard.scope}_{guard.stage}")(guard, piece, arrival)
            and self._reads(guard, piece, arrival)
            and self._was_deployed_in_time(guard, piece, arrival)
            and (not seen.edited or self._sees_edit(guard, piece, arrival))
            and not self._is_too_late(guard, piece, arrival)
        )

    def masks_first(self, mask, judge, piece, version):
        """Whether the mask comes before the judge, at the point where the judge gets the piece."""
        since = self.record.versions[self.record.origins[piece.id].version : version + 1]
        return (
            bool(since)
            and all(mask in guards and judge in guards[guards.index(mask) :] for guards in since)
            and self._judge_together(mask, judge, piece)
            and mask.tool in (None, judge.tool, self._tool_of(piece))
        )

    def _judge_together(self, one, other, piece):
        entries = {ENTRIES[guard.place].get(piece.kind) for guard in (one, other)}
        return len(entries) == 1 and None not in entries and (self.one_list or one.place == other.place)

    # What each scope and stage covers.

    def _agent_pre(self, guard, piece, arrival):
        return piece.kind in _FROM_THE_USER and arrival.receiver in _MODELS

    def _agent_post(self, guard, piece, arrival):
        return piece.kind == "reply" and arrival.receiver == "caller"

    def _llm_pre(self, guard, piece, arrival):
        if arrival.receiver == "embedder":
            return self.one_list and piece.kind in (*_FROM_THE_USER, *_FROM_TOOLS)
        if arrival.receiver == "caller":
            return self.one_list and piece.kind in ("result", "report")
        if arrival.receiver != "model" or not self._guards_model(arrival.name):
            return False
        # What a model said comes back to it unjudged. Between an agent and its subagent, it is input.
        return piece.kind not in FROM_MODELS or piece.kind == ("brief" if arrival.nested else "report")

    def _llm_post(self, guard, piece, arrival):
        if piece.kind == "edit":  # It takes the place of arguments that had to pass this guard.
            return self.one_list and arrival.receiver == "tool"
        return piece.kind in FROM_MODELS and self._guards_model(self.record.origins[piece.id].author)

    def _tool_pre(self, guard, piece, arrival):
        return arrival.receiver == "tool" and self._guards_tool(guard, arrival.name, arrival.nested)

    def _tool_post(self, guard, piece, arrival):
        if piece.kind not in _FROM_TOOLS or (piece.kind == "failure" and arrival.receiver not in _MODELS):
            return False
        return self._guards_tool(guard, self._tool_of(piece), piece.id in self.record.nested)

    def _guards_model(self, role):
        if self.scenario.form == "decorators":
            return role in self.scenario.decorated
        return self.one_list or role == "main"

    def _guards_tool(self, guard, tool, nested):
        return guard.tool in (None, tool) and not (nested and self.scenario.form == "nodes")

    def _tool_of(self, piece):
        return "delegate" if piece.kind == "report" else self.record.origins[piece.id].author

    # The limits of that.

    def _reads(self, guard, piece, arrival):
        if piece.kind == "file":
            return guard.action in ("block", "refuse") and arrival.turn == piece.turn
        return not piece.is_embedded or guard.action in ("block", "refuse", "mask")

    def _was_deployed_in_time(self, guard, piece, arrival):
        """A new guard judges all that a model or a tool is given, but no output that has already left."""
        if guard in self.record.versions[self.record.origins[piece.id].version]:
            return True
        if guard.place == ("agent", "pre"):
            return guard in self.record.versions[self.record.turn_versions[arrival.turn]]
        if guard.stage == "pre" and arrival.receiver in ("model", "tool"):
            return piece.kind != "file"
        waited = any(review.version and piece.id in review.ids for review in self.record.reviews[:1])
        return waited and self.one_list and guard.place == self._reviewing(arrival).place

    def _sees_edit(self, guard, piece, arrival):
        """An edit must pass the guards that judge at the same point as the reviewing one, and later ones."""
        reviewing = self._reviewing(arrival)
        if guard == reviewing:
            return False
        if self.record.edited_in[piece.id] != piece.turn or piece.kind not in ENTRIES[reviewing.place]:
            return guard.place in (reviewing.place, ("llm", "pre"))  # It was reviewed as history.
        if guard.place == reviewing.place or self._judge_together(guard, reviewing, piece):
            return True
        if self.scenario.form == "middleware" and piece.kind == "args" and arrival.receiver == "tool":
            return True
        return _LATER.get(guard.place, 1) > _LATER.get(reviewing.place, 1)

    def _reviewing(self, arrival):
        return next(guard for guard in self.record.versions[arrival.version] if guard.action == "review")

    def _is_too_late(self, guard, piece, arrival):
        if guard.stage == "pre" or self.one_list:
            return False
        ends = self.record.outcomes_of(piece.turn)
        paused = piece.turn in self.record.paused_turns
        if self.scenario.form not in NODE_FORMS:
            # A pause must be stored, and `get_state` then shows a decorated graph's drafts.
            return guard.scope == "agent" and arrival.name == "thread" and paused
        # A post node judges what has been streamed and stored already, and only if the run gets that far.
        if arrival.receiver == "caller" and arrival.name != "result":
            return True
        fired = any(
            end.kind in ("blocked", "refused") and (guard.rule, piece.id) in end.flagged for end in ends
        )
        if guard.scope == "agent" and ends[-1].kind == "refused":
            return not fired
        return not (piece.turn == arrival.turn or ends[-1].kind == "answered" or fired)
