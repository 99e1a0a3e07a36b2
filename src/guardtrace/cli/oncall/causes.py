"""Everything that a span can say went wrong, in plain words, with the next step."""

from enum import Enum, StrEnum

SLOW_SECONDS = 5
"""An evaluation is slow past this by default, or past three times this if it sent files."""

_SEE_REASON = "Spans never hold the judge's reason: to see it, give the same input to guardtrace check."


class Kind(StrEnum):
    """The kinds of trouble that `triage` lists, worst first."""

    ERRORS = "errors"
    UNCHECKED = "unchecked"
    UNJUDGED = "unjudged"
    OFF = "off"
    SILENT = "silent"
    VIOLATIONS = "violations"
    SLOW = "slow"


class Cause(Enum):
    """In JSON a cause is its name in lower case."""

    def __init__(self, summary: str, next_step: str) -> None:
        self.summary = summary
        self.next_step = next_step

    @property
    def code(self) -> str:
        return self.name.lower()

    def as_json(self) -> dict[str, str]:
        return {"cause": self.code, "summary": self.summary, "next_step": self.next_step}

    ALL_FILES_REJECTED = (
        "The service refused the files, so only the text was judged.",
        "Look up the rejected ids in Orchestrator. If the files are there, check that the job's folder "
        "(UIPATH_FOLDER_KEY) can read them.",
    )
    NOTHING_JUDGED = (
        "The service refused the files, and this guardrail is for files only: nothing in scope was judged.",
        "Treat the run as unchecked and look up the rejected ids in Orchestrator. "
        'To stop such runs, set on_degraded="raise".',
    )
    SOME_FILES_REJECTED = (
        "The service refused some files. The text and the other files were judged.",
        "Look up the rejected ids in Orchestrator: they may be deleted or in another folder.",
    )
    REJECTED_BESIDE_VIOLATION = (
        "The service refused the files. The text alone was a violation, so they were not tried singly.",
        "One bad file can account for all the rejected ids. Look them up in Orchestrator.",
    )
    TEXT_REFUSED_TOO = (
        "The service refused the request without the files too, so they were not the cause.",
        "Check the guardrail's validator, model and parameters, and the size of the input.",
    )
    FALLBACK_UNFINISHED = (
        "The service refused the files, and the fallback ended without a verdict.",
        "Deal with what ended it first, then look up the job's files in Orchestrator.",
    )
    MALFORMED_REFERENCE = (
        "Files had no valid attachment id, so they could not be sent.",
        "Fix the code that builds the attachments: each needs the UUID that Orchestrator gave it.",
    )
    INLINE_FILE = (
        "Images or files were inline in a message, and the check could not read them.",
        "By default they were withheld from the model. Upload them as job attachments, "
        "or limit the guardrail to prompts if they need no check.",
    )
    EVALUATION_MISSING = (
        "Files were refused or malformed, but the span of their evaluation is missing.",
        "Try again in a minute. If it stays missing, the process was killed or spans are being dropped.",
    )

    TIMEOUT = (
        "The service gave no verdict before the deadline.",
        "Check UiPath's status page. If only runs with large files time out, raise the client's timeout.",
    )
    UNREACHABLE = (
        "The service could not be reached.",
        "Run guardtrace doctor where the agent runs: suspect DNS, the proxy, TLS or UIPATH_URL.",
    )
    BREAKER_OPEN = (
        "The service kept failing, so the client stopped asking it until a probe succeeds.",
        "Deal with the errors just before these, which guardtrace triage lists. The breaker closes itself.",
    )
    RATE_LIMITED = (
        "The service limited the rate of calls for longer than the evaluation could wait.",
        "Run fewer jobs at once, or ask UiPath for a higher limit.",
    )
    SERVICE_ERROR = (
        "The service failed.",
        "Check UiPath's status page. If it lasts, give UiPath support the trace id and the time.",
    )
    BAD_RESPONSE = (
        "The reply was not a verdict.",
        "Run guardtrace doctor where the agent runs: a proxy or a login page may be answering instead.",
    )
    BAD_REQUEST = (
        "The service refused the request.",
        "Check the guardrail's validator, model and parameters, and the size of the input.",
    )
    UNAUTHORIZED = (
        "The credentials were refused. The token has probably expired, or is another tenant's.",
        "Run guardtrace doctor where the agent runs, then replace the token and restart the agent. A "
        "personal access token outlasts one from uipath auth.",
    )
    ENTITLEMENTS_MISSING = (
        "The tenant is not licensed for this guardrail.",
        "Ask the tenant's administrator to check its licence and remaining units.",
    )
    FEATURE_DISABLED = (
        "This guardrail is switched off for the tenant.",
        "Ask the tenant's administrator or UiPath support to switch it on.",
    )
    TOO_LARGE = (
        "The input was past a limit on files, length or nesting.",
        "Send less in one evaluation. The exception that the agent got names the limit.",
    )
    CONFIG = (
        "A setting is missing or wrong.",
        "Run guardtrace doctor where the agent runs.",
    )
    RULE_ERROR = (
        "One of the guardrail's local rules raised an exception.",
        "Fix the rule: it must cope with any data that it can be given.",
    )
    DEGRADED = (
        'The guard stopped the run because files went unjudged (on_degraded="raise").',
        "Run the job again once the files are mended.",
    )
    OTHER_ERROR = (
        "The evaluation failed in a way that this version does not know.",
        "Read the exception in the agent's log, or upgrade guardtrace here.",
    )
    WENT_UNCHECKED = (
        "The guard rode out the error, so the data went on unchecked.",
        'Review the run if it matters. To stop such runs, set on_error="raise".',
    )

    GUARD_OFF = (
        'The guard is in mode "off", so the data went on unchecked.',
        "Ask who switched it off. If the reason has passed, change the guard's mode or the flag behind it.",
    )
    GUARD_SILENT = (
        "This guardrail stopped being evaluated, while others of the service go on.",
        "Compare the time with the service's releases: one may have removed or renamed the guard.",
    )

    BLOCKED = (
        "The guardrail found a violation, and the guard stopped the run.",
        f"{_SEE_REASON} If many runs are blocked, guardtrace triage shows whether the rule changed.",
    )
    REFUSED = (
        "The guardrail found a violation, and the guard answered with its refusal.",
        f"If the refusal was wrong, mend the rule. {_SEE_REASON}",
    )
    HISTORY_FLAGGED = (
        "The guardrail flagged earlier messages, so the guard went on to find which of them.",
        "See the evaluations of history after this one.",
    )
    HISTORY_WITHHELD = (
        "The guardrail flagged earlier messages. They were kept from the model, and the turn went on.",
        "Nothing is broken. It recurs for as long as the application sends those messages again.",
    )
    ESCALATED = (
        "The guardrail found a violation, and the run paused for a review.",
        "If the run has not resumed, find the reviewer's task, such as in Action Center.",
    )
    REWRITTEN = (
        "The guardrail found a violation. The guard took it out, and the run went on.",
        f"Nothing is broken. If it took out too much, mend the rule. {_SEE_REASON}",
    )
    SHADOW_VIOLATION = (
        "The guardrail found a violation, but it is in shadow mode, so the run was not affected.",
        "Nothing is broken. Its owner should review such runs before enforcing it.",
    )
    VIOLATED = (
        "The guardrail found a violation. The guard only logs, or left the response to the application.",
        f"See what the application did with it. {_SEE_REASON}",
    )
    RULE_CHANGED = (
        "Violations jumped when the guardrail's definition changed.",
        "Find the release or policy edit of that time. If the jump was not intended, roll it back, and try "
        'the new rule with mode="shadow".',
    )
    VIOLATIONS_JUMPED = (
        "Violations jumped, and no change of the guardrail's definition was seen near that time.",
        "Suspect what the agent receives or says: a new prompt, tool, model or source of traffic. The "
        "service's judge may have changed too.",
    )
    MOSTLY_BLOCKED = (
        "This guardrail stops most of what it sees, and there is no quieter time to compare with.",
        "If it is new, suspect its rule: try it with guardtrace check. If not, look further back with "
        "--since.",
    )

    SLOW_SERVICE = (
        "The service was slow to answer a request without files.",
        "Check UiPath's status page. If only this guardrail is slow, suspect its model or a long input.",
    )
    SLOW_FILES = (
        "The service was slow to judge files.",
        "If guardrails without files are slow too, check UiPath's status page. If not, the files are large.",
    )
    SLOW_RETRIES = (
        "Requests failed and were tried again before one succeeded.",
        "The waterfall of guardtrace explain names the failures. For rate_limited, run fewer jobs at once; "
        "for the rest, check UiPath's status page.",
    )
    SLOW_FALLBACK = (
        "The service refused files, and finding out which took more requests.",
        "Mend the rejected files: guardtrace fallbacks lists them.",
    )
    SLOW_WAITING = (
        "The service answered quickly. Most of the time passed in the agent, outside any request.",
        "Suspect too many calls at once for the client's connections or the service's rate, a slow token "
        "request, or a blocked event loop.",
    )
    SLOW_CHECK = (
        "The check took long without any request to UiPath's service.",
        "Look at the check's own function or chat model, and at the size of its input.",
    )


ERROR_CAUSES = {
    cause.code: cause
    for cause in (
        Cause.TIMEOUT,
        Cause.UNREACHABLE,
        Cause.RATE_LIMITED,
        Cause.SERVICE_ERROR,
        Cause.BREAKER_OPEN,
        Cause.BAD_RESPONSE,
        Cause.BAD_REQUEST,
        Cause.UNAUTHORIZED,
        Cause.ENTITLEMENTS_MISSING,
        Cause.FEATURE_DISABLED,
        Cause.TOO_LARGE,
        Cause.CONFIG,
        Cause.RULE_ERROR,
        Cause.DEGRADED,
    )
}
"""By the span's `error.type`."""
