"""A loopback stand-in for UiPath's guardrails service, for development, tests and drills."""

from guardtrace.sandbox.endpoint import RecordedRequest
from guardtrace.sandbox.faults import Fault
from guardtrace.sandbox.model_judge import ModelJudge
from guardtrace.sandbox.phrases import DEFAULT_PHRASES
from guardtrace.sandbox.sandbox import Sandbox

__all__ = ["DEFAULT_PHRASES", "Fault", "ModelJudge", "RecordedRequest", "Sandbox"]
