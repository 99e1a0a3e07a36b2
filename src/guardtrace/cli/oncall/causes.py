"""Everything that a span can say went wrong, in plain words, with the next step."""

from enum import Enum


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
        "Images or files were inline in a message, and the service takes references only.",
        "Upload them as job attachments, or limit the guardrail to prompts if they need no check.",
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
        "Look at the errors just before these: they name the cause.",
    )
    RATE_LIMITED = (
        "The service is limiting the rate of calls.",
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
        "The credentials were refused.",
        "Run guardtrace doctor where the agent runs: the token may have expired or be another tenant's.",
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
