"""The ways in which the sandbox gives no verdict. Messages are logged, so they hold no content."""

from typing import ClassVar


class Refusal(Exception):
    status: ClassVar[int]
    result: ClassVar[str | None] = None


class BadRequest(Refusal):
    """The request breaks the protocol, or references a file that cannot be used."""

    status = 400


class Unauthorized(Refusal):
    status = 401


class Unsupported(Refusal):
    """The real service may do this check; the sandbox cannot."""

    status = 403
    result = "FEATURE_DISABLED"


class JudgeFailed(Refusal):
    """The judge model, or a function of the user's, gave no usable answer."""

    status = 502
    result = "PROVIDER_ERROR"
