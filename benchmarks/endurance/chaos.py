"""The sandbox's misbehaviour, and its record of what it answered."""

import random
from collections import Counter, defaultdict
from typing import NamedTuple

from benchmarks.endurance.jobs import CANARY, number_of
from guardtrace.sandbox import Fault, Sandbox

_EXPIRY = "expired tokens"
_FAULTS: dict[str, tuple[float, Fault | None]] = {
    "400": (0.02, Fault.echo(400)),
    "429": (0.01, Fault(429, CANARY, {"Retry-After": "0"})),
    "500": (0.005, Fault.echo(500)),
    "503": (0.01, Fault.echo(503)),
    "reset": (0.01, Fault.reset()),
    "hang": (0.003, Fault.hang()),
    "endless reply": (0.003, Fault.drip()),
    "not HTTP": (0.005, Fault.garbage()),
    "200 without a verdict": (0.005, Fault.echo(200)),
    "500 that says PASSED": (0.005, Fault(500, {"result": "PASSED"})),
    _EXPIRY: (0.002, None),
}
FAULT_NAMES = tuple(_FAULTS)


class Exchange(NamedTuple):
    """One request as the server saw it. `status` is None where it sent no whole reply."""

    files: tuple[str, ...]
    status: int | None
    result: str | None


class Chaos:
    def __init__(self, sandbox: Sandbox, seed: int) -> None:
        self._sandbox = sandbox
        self._chance = random.Random(seed)
        self.injected: Counter[str] = Counter()
        self.exchanges: defaultdict[int, list[Exchange]] = defaultdict(list)
        sandbox.chaos = self._next_fault
        sandbox.token_lifetime = 5

    def read_record(self, leave: int = 0) -> None:
        """Move the sandbox's record into `exchanges`, but for the newest, which may lack their replies."""
        requests = self._sandbox.requests
        count = max(0, len(requests) - leave)
        for request in requests[:count]:
            files = tuple(file["id"] for file in request.body.get("attachments", ()))
            self.exchanges[number_of(request.body["input"])].append(
                Exchange(files, request.status, request.result)
            )
        del requests[:count]

    def _next_fault(self) -> Fault | None:
        roll = self._chance.random()
        for name, (share, fault) in _FAULTS.items():
            if (roll := roll - share) < 0:
                self.injected[name] += 1
                if name == _EXPIRY:
                    self._sandbox.expire_tokens()
                return fault
        return None
