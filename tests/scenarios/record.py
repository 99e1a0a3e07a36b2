"""What the models, the tools, the reviewer and the caller received, and what the service had judged."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from tests.scenarios.guards import BLOCK_TITLE
from tests.scenarios.pieces import Sighting, listed, sightings

EXPLANATION = "Ask your manager first."
"""The message of a reviewer who rejects and explains."""


@dataclass(frozen=True)
class Arrival:
    turn: int
    version: int
    """Which of `Record.versions` was in force."""
    process: int
    """How often the application had been started."""
    receiver: str
    """`model`, `embedder`, `tool` or `caller`."""
    name: str
    """A model's role, a tool's name, or how the caller read it: `result`, `pause`, `stream` or `thread`."""
    sightings: frozenset[Sighting]
    judged: frozenset[tuple[str, str, bool]]
    """The rule, the piece's id and whether it was edited, for all that the service had answered."""
    approved: frozenset[str]
    nested: bool
    quotes_block: bool
    quotes_reviewer: bool
    unpaired: bool
    """Whether a prompt has a tool call without its result, or the reverse, which providers refuse."""


@dataclass(frozen=True)
class Outcome:
    turn: int
    version: int
    kind: str
    """`answered`, `refused`, `blocked`, `outage`, `cancelled`, `crashed`, `unguardable` or `unexpected`."""
    answer: str | None
    """The text of the model's last message, if the run ended with one."""
    error: BaseException | None
    flagged: frozenset[tuple[str, str]]
    """Each rule and piece id that the service flagged during this call."""


class Review(NamedTuple):
    turn: int
    version: int
    """The version of the guards that got the answer."""
    data: str
    ids: frozenset[str]


class Origin(NamedTuple):
    author: str
    """`user`, `application`, `reviewer`, a model's role or a tool's name."""
    version: int
    process: int


class Record:
    def __init__(self, scenario, service):
        self.pieces = scenario.pieces
        self.arrivals = []
        self.outcomes = []
        self.reviews = []
        self.approved = frozenset()
        self.edited_in = {}
        """The turn in which a reviewer last edited each piece."""
        self.origins = {}
        self.nested = set()
        """The pieces that were made inside a subagent."""
        self.runs = Counter()
        """How often a tool ran to its end, by the id of its arguments."""
        self.replies = Counter()
        """How often the agent's model answered, by turn and prompt."""
        self.paused_turns = set()
        self.versions = [scenario.guards]
        """The guards before and after a deploy."""
        self.turn_versions = {}
        """The version with which each turn began."""
        self.requests_before_deploy = None
        self.events = []
        """The account for a reader: how many requests the service had by then, and a line of text."""
        self.turn = 0
        self.process = 0
        self.requests = service.requests
        self._embedded = [piece for piece in scenario.pieces.values() if piece.is_embedded]
        self._reported = 0
        self._streamed = frozenset()
        self._judged = (0, frozenset())

    @property
    def version(self):
        return len(self.versions) - 1

    def note(self, line):
        self.events.append((len(self.requests), line))

    def began(self, turn):
        self.turn = turn.number
        self.turn_versions[turn.number] = self.version

    def deployed(self, guards):
        self.versions.append(guards)
        self.requests_before_deploy = len(self.requests)
        self.note(f"a deploy changes the guards to: {'; '.join(map(str, guards))}")

    def wrote(self, author, *pieces):
        for piece in filter(None, pieces):
            self.origins.setdefault(piece.id, Origin(author, self.version, self.process))

    def arrived(self, receiver, name, text, nested=False, unpaired=False):
        found = frozenset(sightings(text))
        if receiver == "model":
            found |= {Sighting(piece.id) for piece in self._embedded if piece.base64 in text}
        arrival = Arrival(
            turn=self.turn,
            version=self.version,
            process=self.process,
            receiver=receiver,
            name=name,
            sightings=found,
            judged=self._judged_so_far(),
            approved=self.approved,
            nested=nested,
            quotes_block=BLOCK_TITLE in text or "service_error" in text,
            quotes_reviewer=EXPLANATION in text,
            unpaired=unpaired,
        )
        if not self.arrivals or arrival != self.arrivals[-1]:
            self.arrivals.append(arrival)
        if name == "stream":  # A stream repeats itself, so the account gives only what is new in it.
            found, self._streamed = found - self._streamed, found | self._streamed
        if found or receiver != "caller":
            self.note(f"{receiver} ({name}) gets {listed(found)}")

    def reviewed(self, data, decision):
        found = sightings(data)
        review = Review(self.turn, self.version, data, frozenset(seen.id for seen in found))
        self.reviews.append(review)
        if decision == "approve":
            self.approved |= review.ids
        elif "edit" in decision:
            self.edited_in.update({seen.id: self.turn for seen in found if seen.doubtful})
        self.note(f"a guard's reviewer is shown {listed(found)}, and decides: {decision}")

    def ended(self, kind, answer=None, error=None):
        recent, self._reported = self.requests[self._reported :], len(self.requests)
        flagged = frozenset(
            (rule, seen.id)
            for rule, seen in self._answered(recent)
            if (seen.doubtful if rule == "review" else seen.flagged or self.is_flagged_file(seen.id))
        )
        self.outcomes.append(Outcome(self.turn, self.version, kind, answer, error, flagged))
        self.note(f"=> {kind}: " + (f"{type(error).__name__}: {error}" if error else repr(answer)))

    def is_flagged_file(self, name):
        return self.pieces[name].kind == "file" and self.pieces[name].flagged

    def outcomes_of(self, turn):
        return [outcome for outcome in self.outcomes if outcome.turn == turn]

    def sent_in(self, request):
        """Leaves out other pieces, since a request that was cancelled can arrive in the next scenario."""
        text = f"{request.body['input']} {request.body.get('attachments')}"
        return {seen for seen in sightings(text) if seen.id in self.pieces}

    def _judged_so_far(self):
        answered = [request for request in list(self.requests) if request.status == 200]
        if len(answered) != self._judged[0]:
            judged = frozenset((rule, seen.id, seen.edited) for rule, seen in self._answered(answered))
            self._judged = (len(answered), judged)
        return self._judged[1]

    def _answered(self, requests):
        for request in requests:
            if request.status == 200:
                rule = rule_of(request)
                yield from ((rule, seen) for seen in self.sent_in(request))


def rule_of(request):
    named = re.search(r"rule-[A-Z]", json.dumps(request.body.get("parameters")))
    return named[0] if named else request.body.get("byoValidatorName")
