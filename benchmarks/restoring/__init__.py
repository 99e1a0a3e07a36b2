"""Masks that are undone, beside piighost, LiteLLM and LangChain's PIIMiddleware."""
