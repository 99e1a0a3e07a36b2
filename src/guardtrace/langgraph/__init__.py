"""Guards for LangGraph: nodes, middleware and decorators."""

from guardtrace.langgraph._ambient import use_attachments
from guardtrace.langgraph.decorators import (
    deterministic_guardrail,
    guardrail,
    llm_judge_guardrail,
    pii_detection_guardrail,
    prompt_injection_guardrail,
)
from guardtrace.langgraph.middleware import GuardrailMiddleware
from guardtrace.langgraph.migration import amigrate_threads, migrate_threads
from guardtrace.langgraph.node import guardrail_node
from guardtrace.langgraph.threads import arestore_thread, restore_thread

__all__ = [
    "GuardrailMiddleware",
    "amigrate_threads",
    "arestore_thread",
    "deterministic_guardrail",
    "guardrail",
    "guardrail_node",
    "llm_judge_guardrail",
    "migrate_threads",
    "pii_detection_guardrail",
    "prompt_injection_guardrail",
    "restore_thread",
    "use_attachments",
]
