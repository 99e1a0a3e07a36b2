"""Talks to the guardrails service: settings, wire format, auth, and HTTP with retries."""
