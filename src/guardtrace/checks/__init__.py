"""What to ask: the service's validators, local rules and detectors, a model, or your own function."""

from guardtrace.checks.custom import custom_check
from guardtrace.checks.rules import rules
from guardtrace.checks.secrets import secrets
from guardtrace.checks.urls import urls
from guardtrace.checks.validators import (
    AnyCheck,
    as_check,
    byo,
    harmful_content,
    intellectual_property,
    llm_judge,
    pii,
    prompt_injection,
    user_prompt_attacks,
)

__all__ = [
    "AnyCheck",
    "as_check",
    "byo",
    "custom_check",
    "harmful_content",
    "intellectual_property",
    "llm_judge",
    "pii",
    "prompt_injection",
    "rules",
    "secrets",
    "urls",
    "user_prompt_attacks",
]
