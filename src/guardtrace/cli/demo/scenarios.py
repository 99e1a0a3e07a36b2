"""What the demo stages: single runs with files, then incidents of several runs each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

from guardtrace import Guard, LogAction, harmful_content, llm_judge, pii
from guardtrace.cli.oncall.causes import SLOW_SECONDS
from guardtrace.sandbox import Fault

FLAGGED_PHRASE: Final = "salary"
_HARMLESS: Final = "The office closes at six."
_SENSITIVE: Final = "Ann Lee, salary 91000"
_MODEL: Final = "gpt-4o-2024-08-06"


@dataclass(frozen=True)
class Scenario:
    title: str
    files: Mapping[str, str] = field(default_factory=dict)
    """Contents by name."""
    refused: tuple[str, ...] = ()
    """The names of more files, which the service refuses."""
    applies_to: str = "Both"
    outage: bool = False

    @property
    def guard(self) -> Guard:
        return Guard(llm_judge("No salary data.", model=_MODEL, name="HR policy", applies_to=self.applies_to))


@dataclass(frozen=True)
class Incident:
    title: str
    runs: Sequence[Guard]
    """The guard of each run."""
    text: str = "Summarise the case."
    fault: Fault | None = None
    """What the service does to every request."""


SCENARIOS: Final = (
    Scenario("A clean run", {"handbook.txt": _HARMLESS}),
    Scenario("A violation inside an attached file", {"handbook.txt": _HARMLESS, "payroll.csv": _SENSITIVE}),
    Scenario("A guardrail for prompts only", {"payroll.csv": _SENSITIVE}, applies_to="Prompts"),
    Scenario("A file name of 300 characters", {"m" * 296 + ".txt": _HARMLESS}),
    Scenario("Seven files, where a request takes five", {f"week-{week}.txt": _HARMLESS for week in range(7)}),
    Scenario("The only file is refused", refused=("contract.txt",)),
    Scenario("One file of three is refused", {"q1.txt": _HARMLESS, "q2.txt": _HARMLESS}, refused=("q3.txt",)),
    Scenario("The service is down", {"handbook.txt": _HARMLESS}, outage=True),
)

INCIDENTS: Final = (
    Incident(
        "the judge is slow",
        [Guard(llm_judge("No legal advice.", model=_MODEL, name="Legal advice"))],
        fault=Fault(delay=SLOW_SECONDS + 0.1),
    ),
    Incident("a token expires", [Guard(harmful_content(["Violence"], name="Harm"))] * 3, fault=Fault(401)),
    Incident(
        "a guard that only logs rides out an outage",
        [Guard(llm_judge("Be polite.", model=_MODEL, name="Tone"), LogAction())] * 4,
        fault=Fault(503, headers={"Retry-After": "600"}),
    ),
    Incident(
        "a changed rule blocks every run",
        [Guard(pii(["CreditCardNumber"]))] * 15 + [Guard(pii(["CreditCardNumber", "Email"]))] * 10,
        text="Summarise the case for claims@example.com.",
    ),
    Incident(
        "a guard is left off", [Guard(llm_judge("No rivals.", model=_MODEL, name="Rivals"), mode="off")] * 2
    ),
)
"""The slow one is first, so that the others can play while it waits."""
