"""Shows a stored thread with the values that masks have replaced in it."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.conversation.answers import Values, thread_restorer
from guardtrace.errors import ConfigError
from guardtrace.langgraph._restoring import OutputRestorer
from guardtrace.langgraph._store import CheckpointMemory

Agent = Pregel[Any, Any, Any, Any]


def restore_thread(agent: Agent, config: RunnableConfig, values: Values = "user") -> dict[str, Any]:
    """A thread's state with its values, for showing to a person. The thread keeps its placeholders.

    Args:
        agent: The outermost graph, with its checkpointer.
        config: Names the thread, as for `get_state`.
        values: `user` for those that the user wrote, or `all` for every value that a mask has replaced.
    """
    return drive(_restore(BLOCKING, agent, config, values))


async def arestore_thread(agent: Agent, config: RunnableConfig, values: Values = "user") -> dict[str, Any]:
    """As `restore_thread`, for an async checkpointer."""
    return await _restore(AWAITING, agent, config, values)


async def _restore(io: Awaiting, agent: Agent, config: RunnableConfig, values: str) -> dict[str, Any]:
    thread = config.get("configurable", {}).get("thread_id")
    if not isinstance(agent.checkpointer, BaseCheckpointSaver) or thread is None:
        raise ConfigError("restore_thread takes a graph with a checkpointer, and a config with a thread_id")
    if not (state := (await io.call(agent, "get_state", config)).values):
        return {}
    restorer = await thread_restorer(CheckpointMemory(agent.checkpointer, str(thread)), io, values)
    restored: dict[str, Any] = await io.offload(
        OutputRestorer(restorer, with_long_results=True).restored, state
    )
    return restored
