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

__all__ = [
    "GuardrailMiddleware",
    "amigrate_threads",
    "deterministic_guardrail",
    "guardrail",
    "guardrail_node",
    "llm_judge_guardrail",
    "migrate_threads",
    "pii_detection_guardrail",
    "prompt_injection_guardrail",
    "use_attachments",
]
