"""Checked streaming, beside NeMo Guardrails and LiteLLM."""
