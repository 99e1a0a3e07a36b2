"""Guards for OpenAI's Agents SDK."""

import importlib.util

if importlib.util.find_spec("agents") is None:
    raise ModuleNotFoundError(
        "guardtrace.openai_agents needs OpenAI's Agents SDK: pip install 'guardtrace[openai-agents]'",
        name="agents",
    )

from guardtrace.openai_agents.agent import guard_agent

__all__ = ["guard_agent"]
