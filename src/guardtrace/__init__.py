"""A client for UiPath's guardrails service that accounts for every evaluation and records no content.

Names load at first use, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uipath.platform.guardrails import (
        GuardrailAction,
        GuardrailExecutionStage,
        LoggingSeverityLevel,
        PIIDetectionEntity,
        PIIDetectionEntityType,
    )

    from guardtrace._core.check import Check
    from guardtrace.checks import (
        byo,
        custom_check,
        harmful_content,
        intellectual_property,
        llm_judge,
        pii,
        prompt_injection,
        rules,
        secrets,
        urls,
        user_prompt_attacks,
    )
    from guardtrace.client import GuardrailClient
    from guardtrace.conversation.store import MemoryStore, Store
    from guardtrace.errors import ConfigError, GuardrailError, GuardrailViolation
    from guardtrace.guards.actions import BlockAction, FilterAction, LogAction, RefuseAction
    from guardtrace.guards.escalation import EscalateAction
    from guardtrace.guards.guard import Guard
    from guardtrace.guards.masking import MaskAction
    from guardtrace.plain_conversation import Conversation
    from guardtrace.policy import load_policy
    from guardtrace.telemetry.setup import setup_telemetry
    from guardtrace.verdict import FileResult, Finding, Verdict

__all__ = [
    "BlockAction",
    "Check",
    "ConfigError",
    "Conversation",
    "EscalateAction",
    "FileResult",
    "FilterAction",
    "Finding",
    "Guard",
    "GuardrailAction",
    "GuardrailClient",
    "GuardrailError",
    "GuardrailExecutionStage",
    "GuardrailViolation",
    "LogAction",
    "LoggingSeverityLevel",
    "MaskAction",
    "MemoryStore",
    "PIIDetectionEntity",
    "PIIDetectionEntityType",
    "RefuseAction",
    "Store",
    "Verdict",
    "byo",
    "custom_check",
    "harmful_content",
    "intellectual_property",
    "llm_judge",
    "load_policy",
    "pii",
    "prompt_injection",
    "rules",
    "secrets",
    "setup_telemetry",
    "urls",
    "user_prompt_attacks",
]

_HOMES = {
    "guardtrace.guards.actions": ("BlockAction", "FilterAction", "LogAction", "RefuseAction"),
    "guardtrace.guards.masking": ("MaskAction",),
    "guardtrace._core.check": ("Check",),
    "guardtrace.checks": (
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
    ),
    "guardtrace.client": ("GuardrailClient",),
    "guardtrace.conversation.store": ("MemoryStore", "Store"),
    "guardtrace.plain_conversation": ("Conversation",),
    "guardtrace.errors": ("ConfigError", "GuardrailError", "GuardrailViolation"),
    "guardtrace.guards.escalation": ("EscalateAction",),
    "guardtrace.guards.guard": ("Guard",),
    "guardtrace.policy": ("load_policy",),
    "guardtrace.telemetry.setup": ("setup_telemetry",),
    "guardtrace.verdict": ("FileResult", "Finding", "Verdict"),
    "uipath.platform.guardrails": (
        "GuardrailAction",
        "GuardrailExecutionStage",
        "LoggingSeverityLevel",
        "PIIDetectionEntity",
        "PIIDetectionEntityType",
    ),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(importlib.import_module(module), name)
                return value
        raise AttributeError(f"module 'guardtrace' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
