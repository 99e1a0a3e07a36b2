"""Turns the guardrails of a low-code agent into guards."""

from guardtrace.policy.loader import load_policy

__all__ = ["load_policy"]
