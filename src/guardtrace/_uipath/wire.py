"""The service's requests and replies. Any reply may quote the input, so no error is made of its words."""

import functools
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Final

import orjson
from uipath.platform import constants
from uipath.platform.chat.llm_trace_context import build_trace_context_headers
from uipath.platform.common import UiPathConfig, UiPathExecutionContext, user_agent_value

from guardtrace._core.files import Reference
from guardtrace.errors import ErrorKind, GuardrailError


@dataclass(frozen=True, slots=True, repr=False)
class Definition:
    """A check as the service takes it."""

    validator: str
    byo_name: str | None
    parameters: list[dict[str, Any]]
    file_parameters: list[dict[str, Any]]
    """The parameters for a request with an `attachments` field, which must state a valid scope."""


@dataclass(frozen=True, slots=True, repr=False)
class Entity:
    """One value that the PII detection endpoint found. The unit of `offset` is not documented."""

    label: str
    text: str
    offset: int


@dataclass(frozen=True, slots=True)
class Answer:
    """The service's verdict on one request."""

    passed: bool
    details: str = field(default="", repr=False)
    flagged: frozenset[str] = frozenset()
    entities: tuple[Entity, ...] = ()


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a request had no verdict. A value and not an exception, so that no cause is chained to it."""

    kind: ErrorKind
    message: str
    transient: bool = False
    status: int | None = None
    retry_after: float = 0.0

    def error(self) -> GuardrailError:
        return GuardrailError(self.kind, self.message)


@dataclass(frozen=True, slots=True, repr=False)
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> object:
        """None if the body is not JSON."""
        try:
            return json.loads(self.body)  # Unlike orjson, this takes a reason cut inside a surrogate pair.
        except (ValueError, RecursionError):
            return None

    def fields(self) -> dict[str, Any]:
        """The body's JSON object; empty if it holds anything else."""
        return fields if isinstance(fields := self.json(), dict) else {}


_TRANSIENT: Final = frozenset({408, 429, 502, 503, 504, 524})
_RESULTS: Final[dict[str, tuple[ErrorKind, str]]] = {
    "ENTITLEMENTS_MISSING": ("entitlements_missing", "the tenant has no entitlement for this validator"),
    "FEATURE_DISABLED": ("feature_disabled", "this validator is turned off or not offered on this service"),
    "PROVIDER_ERROR": ("service_error", "the validator's provider failed"),
    "INTERNAL_ERROR": ("service_error", "the service failed"),
    "RATE_LIMIT_EXCEEDED": ("rate_limited", "the service is limiting requests"),
}
_STATUSES: Final[dict[int, tuple[ErrorKind, str]]] = {
    401: ("unauthorized", "the service refused the token; renew UIPATH_ACCESS_TOKEN"),
    403: ("unauthorized", "the token may not use guardrails on this tenant"),
    404: ("config", "there is no guardrails service at UIPATH_URL"),
    407: ("config", "the proxy refused the credentials in its variable"),
    408: ("timeout", "the service timed out"),
    413: ("too_large", "the service refused the input as too large"),
    429: _RESULTS["RATE_LIMIT_EXCEEDED"],
}
_STATUS_CLASSES: Final[dict[int, tuple[ErrorKind, str]]] = {
    3: ("config", "the service redirected, and redirects are not followed; check UIPATH_URL"),
    4: ("bad_request", "the service refused the request; check the guardrail's parameters"),
    5: _RESULTS["INTERNAL_ERROR"],
}
_NO_VERDICT: Final[tuple[ErrorKind, str]] = ("bad_response", "the service's reply holds no verdict")
_EXECUTION: Final = UiPathExecutionContext()


def request_body(
    check: Definition, name: str, text: bytes, references: Sequence[Reference] | None, fail_fast: bool
) -> tuple[bytes, bytes, bytes]:
    """The body in pieces, so that the requests of one evaluation share `text`, which is already JSON."""
    fields: dict[str, Any] = {
        "validator": check.validator,
        "parameters": check.parameters if references is None else check.file_parameters,
        "guardrailName": name,
    }
    if check.validator == "byo":
        fields["byoValidatorName"] = check.byo_name
    if references is not None:
        fields["attachments"] = references
    if fail_fast:
        fields["terminationMode"] = "FailFast"
    return b'{"input":', text, b"," + orjson.dumps(fields)[1:]


def request_headers(has_files: bool) -> dict[str, str]:
    """The headers that tell UiPath which job, folder and licence a request belongs to."""
    headers = {**fixed_headers(), **build_trace_context_headers(["source=agents"])}
    for name, value in (
        (constants.HEADER_GUARDRAILS_SOURCE, execution_source()),
        (constants.HEADER_JOB_KEY, UiPathConfig.job_key),
        (constants.HEADER_LICENSING_CONTEXT, UiPathConfig.licensing_context),
        (constants.HEADER_FOLDER_KEY, UiPathConfig.folder_key if has_files else None),
    ):
        if value:
            headers[name] = value
    return headers


@functools.cache
def fixed_headers() -> dict[str, str]:
    return {
        "Accept": "application/json",
        "Content-Type": "application/json",
        "User-Agent": "guardtrace",
        constants.HEADER_USER_AGENT: user_agent_value(""),
    }


def execution_source() -> str | None:
    """What UiPath's runtime says this run is for; `eval` in an evaluation run."""
    return _EXECUTION.execution_source


def read_reply(response: Response) -> Answer | Failure:
    fields = response.fields()
    result = str(fields.get("result")).upper()
    if response.status != 200 or result not in ("PASSED", "VALIDATION_FAILED"):
        return failure_of(response, result)
    details, flagged = fields.get("details"), fields.get("flaggedAttachmentIds")
    return Answer(
        result == "PASSED",
        details if isinstance(details, str) else "",
        frozenset(str(each).lower() for each in flagged) if isinstance(flagged, list) else frozenset(),
    )


def read_definitions(response: Response) -> dict[str, str]:
    """The status of each validator. One that is listed twice is available if either entry is."""
    statuses: dict[str, str] = {}
    entries = response.json() if response.status == 200 else None
    for entry in entries if isinstance(entries, list) else ():
        name = entry.get("validator") if isinstance(entry, dict) else None
        if isinstance(name, str) and statuses.get(name) != "Available":
            statuses[name] = str(entry.get("status"))
    return statuses


def failure_of(response: Response, result: str = "") -> Failure:
    status = response.status
    kind, message = (
        _RESULTS.get(result) or _STATUSES.get(status) or _STATUS_CLASSES.get(status // 100, _NO_VERDICT)
    )
    transient = status in _TRANSIENT or kind == "rate_limited"
    return Failure(kind, f"{message} (HTTP {status})", transient, status, _retry_after(response.headers))


def _retry_after(headers: Mapping[str, str]) -> float:
    value = headers.get("Retry-After", "0")
    try:
        return max(
            0.0, parsedate_to_datetime(value).timestamp() - time.time() if "," in value else float(value)
        )
    except (ValueError, OverflowError):
        return 0.0
