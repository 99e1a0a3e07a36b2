"""The telemetry names as Prometheus spells them, and the one way in which we count."""

from guardtrace.telemetry import names


def label(attribute: str) -> str:
    return attribute.replace(".", "_")


SERVICE = label("service.name")
GUARDRAIL = label(names.NAME)
VERSION = label(names.VERSION)
MODE = label(names.MODE)
OUTCOME = label(names.OUTCOME)
ACTION = label(names.ACTION)
ERROR_TYPE = label(names.ERROR_TYPE)
FALLBACK = label(names.FALLBACK)
GATE = label(names.GATE)
FILE_STATUS = label(names.FILE_STATUS)
DROPPED_KIND = label(names.DROPPED_KIND)

EVALUATIONS = f"{label(names.EVALUATIONS_METRIC.name)}_total"
FILES = f"{label(names.ATTACHMENTS_METRIC.name)}_total"
TRUNCATIONS = f"{label(names.TRUNCATIONS_METRIC.name)}_total"
FALLBACKS = f"{label(names.FALLBACKS_METRIC.name)}_total"
REQUESTS = f"{label(names.REQUESTS_METRIC.name)}_total"
DURATION_BUCKETS = f"{label(names.DURATION_METRIC.name)}_seconds_bucket"
RUNS = f"{label(names.RUNS_METRIC.name)}_total"
DROPPED = f"{label(names.DROPPED_METRIC.name)}_total"

FAILED = f'{OUTCOME}="error"'
VIOLATED = f'{OUTCOME}="violated"'
NOT_SKIPPED = f'{OUTCOME}!="skipped"'
JUDGED = f'{OUTCOME}=~"passed|violated"'
FINISHED = f'{OUTCOME}!~"skipped|cancelled"'
SHADOW = f'{MODE}="shadow"'
NOT_SHADOW = f'{MODE}!="shadow"'
"""Unlike a match on "enforce", this takes in agents that send no mode."""
OFF = f'{MODE}="off"'
NOT_HISTORY = f'{label(names.SUBJECT)}!="history"'
NOT_WINDOW = f'{label(names.SUBJECT)}!="window"'
"""An error on one window of a streamed answer only holds it back. A later check decides."""
STOPPED = f'{ACTION}=~"block|refuse"'
DEGRADED = f'{label(names.DEGRADED)}="true"'
UNCHECKED = f'{label(names.ERROR_ALLOWED)}="true"'
NOT_RIDDEN_OUT = f'{label(names.ERROR_ALLOWED)}!="true"'
ACCEPTED = f'{FILE_STATUS}="accepted"'
REJECTED = f'{FILE_STATUS}="rejected"'
MALFORMED = f'{FILE_STATUS}="malformed"'
GATED = f'{FILE_STATUS}="gated"'
UNJUDGED = f'{FILE_STATUS}=~"malformed|rejected"'
IN_SCOPE = f'{FILE_STATUS}!~"gated|duplicate|reused"'

LONGEST_GAP = "1d"
"""Prometheus may miss scrapes for this long before an old count is taken for a new one."""


def count(metric: str, *matchers: str, over: str, by: tuple[str, ...] = ()) -> str:
    """Exactly how much a counter grew in the last `over`.

    increase() extrapolates, and it misses a series' first value, which for a rare event is the only
    one. The Collector's series never reset, so the growth is the value now less the value then, or
    all of the value where the series is new.
    """
    series = f"{metric}{{{', '.join(matchers)}}}" if matchers else metric
    now = f"last_over_time({series}[{over}])"
    then = f"last_over_time({series}[{LONGEST_GAP}] offset {over})"
    total = f"sum by ({', '.join(by)}) " if by else "sum"
    return f"{total}(\n  {now}\n  - {then}\n  or {now}\n)"
