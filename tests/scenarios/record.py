"""What the models, the tools and the caller received, and what the service had judged by then."""

import json
from collections import Counter
from dataclasses import dataclass

from tests.scenarios.plan import markers

REFUSAL_TITLE = "Refused-by-a-guard"


@dataclass(frozen=True)
class Arrival:
    turn: int
    receiver: str
    """`model`, `tool` or `caller`."""
    name: str
    """A model's role, a tool's name, or how the caller read it: `result`, `stream` or `thread`."""
    markers: frozenset[tuple[str, bool]]
    judged: frozenset[tuple[str, str]]
    """Each rule and piece id about which the service had answered."""
    nested: bool
    quotes_refusal: bool
    unpaired: bool
    """Whether a prompt has a tool call without its result, or the reverse, which providers refuse."""


@dataclass(frozen=True)
class Outcome:
    turn: int
    kind: str
    """`answered`, `blocked`, `outage`, `cancelled`, `crashed`, `unguardable` or `unexpected`."""
    error: BaseException | None
    flagged: frozenset[tuple[str, str]]
    """Each rule and piece id that the service flagged during this call."""


class Record:
    def __init__(self, scenario, service):
        self.pieces = scenario.pieces
        self.arrivals = []
        self.outcomes = []
        self.authors = {}
        """Who made each piece: a model's role, or a tool's name."""
        self.nested = set()
        """The pieces that were made inside a subagent."""
        self.runs = Counter()
        """How often a tool ran to its end, by the id of its arguments."""
        self.events = []
        """The account for a reader: how many requests the service had by then, and a line of text."""
        self.turn = 0
        self.requests = service.requests
        self._reported = 0
        self._streamed = frozenset()

    def note(self, line):
        self.events.append((len(self.requests), line))

    def arrived(self, receiver, name, text, nested=False, unpaired=False):
        found = frozenset(markers(text))
        judged = frozenset((rule_of(each), piece) for each, piece, _ in self._answered(self.requests))
        refusal = REFUSAL_TITLE in text or "service_error" in text
        arrival = Arrival(self.turn, receiver, name, found, judged, nested, refusal, unpaired)
        if not self.arrivals or arrival != self.arrivals[-1]:
            self.arrivals.append(arrival)
        if name == "stream":  # A stream repeats itself, so the account gives only what is new in it.
            found, self._streamed = found - self._streamed, found | self._streamed
        if found or receiver != "caller":
            self.note(f"{receiver} ({name}) gets {listed(found)}")

    def ended(self, kind, error=None):
        recent, self._reported = self.requests[self._reported :], len(self.requests)
        flagged = frozenset((rule_of(each), piece) for each, piece, flag in self._answered(recent) if flag)
        self.outcomes.append(Outcome(self.turn, kind, error, flagged))
        self.note(f"=> {kind}" + (f": {type(error).__name__}: {error}" if error else ""))

    def _answered(self, requests):
        """Leaves out other pieces, since a request that was cancelled can arrive in the next scenario."""
        for request in list(requests):
            if request.status == 200:
                found = markers(request.body["input"])
                yield from ((request, piece, flag) for piece, flag in found if piece in self.pieces)


def rule_of(request):
    return "rule-A" if "rule-A" in json.dumps(request.body["parameters"]) else "rule-B"


def listed(found):
    """Markers for a reader, in the order of the plan. A star means flagged."""
    ordered = sorted(found, key=lambda marker: int(marker[0].rpartition("_")[2]))
    return " ".join(name + "*" * flag for name, flag in ordered) or "nothing marked"
