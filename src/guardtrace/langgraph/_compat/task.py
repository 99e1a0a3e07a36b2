"""The LangGraph task that the current code runs in.

LangGraph has no public way to read a task's state, checkpointer or resume value, so its private config keys
are used, here and in `quiet`. The contract tests pin what is relied on.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, Final

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal import _constants as keys
from langgraph.channels import BaseChannel, BinaryOperatorAggregate, DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde import _msgpack
from langgraph.graph import add_messages
from langgraph.types import Overwrite
from uipath.platform.action_center.tasks import TaskRecipientType
from uipath.platform.common import CreateEscalation

from guardtrace.verdict import FileResult, Finding, Verdict

NO_TASK_ID: Final = keys.NULL_TASK_ID
CHECKPOINTER_KEY: Final = keys.CONFIG_KEY_CHECKPOINTER

# These are plain data. Without this, LangGraph warns about them in a checkpoint, or refuses them.
_STORED: Final = (Verdict, FileResult, Finding, CreateEscalation, TaskRecipientType)
_msgpack.SAFE_MSGPACK_TYPES |= {(kind.__module__, kind.__name__) for kind in _STORED}


def is_task_config(value: object) -> bool:
    """Told by a function that LangGraph puts in it, which data from a model or a user cannot hold."""
    settings = value.get("configurable") if isinstance(value, dict) else None
    return isinstance(settings, dict) and callable(settings.get(keys.CONFIG_KEY_READ))


class Task:
    """Outside a graph, a task has no state and no checkpointer."""

    __slots__ = ("settings",)

    def __init__(self, config: RunnableConfig | None = None) -> None:
        config = config or var_child_runnable_config.get()
        self.settings: dict[str, Any] = config.get("configurable", {}) if config else {}

    @property
    def id(self) -> str | None:
        return self.settings.get(keys.CONFIG_KEY_TASK_ID)

    @property
    def _run(self) -> Any:
        """LangGraph's own object for the run of the graph that this task is a step of."""
        call = self.settings.get(keys.CONFIG_KEY_CALL)
        return call.keywords["schedule_task"].__self__ if call else None

    @property
    def input(self) -> Any:
        """What the graph was given, before it dropped what its state has no field for."""
        return self._run.input

    def lineage(self) -> Iterator["Task"]:
        """This task, then the task of each enclosing graph."""
        task = self
        while run := task._run:
            yield task
            task = Task(run.config)

    def on_graphs_loop(self) -> bool:
        """Whether the graph runs async, on this thread. Elsewhere its checkpointer is called sync."""
        loop = self.settings[keys.CONFIG_KEY_CALL].keywords.get("loop")
        return loop is not None and loop is asyncio._get_running_loop()

    def submit(self, work: Callable[..., Awaitable[None]], *args: Any) -> None:
        """Have an async graph do some work before its run ends."""
        self._run.submit(work, *args)

    @property
    def checkpointer(self) -> BaseCheckpointSaver[Any] | None:
        saver = self.settings.get(CHECKPOINTER_KEY)
        return saver if isinstance(saver, BaseCheckpointSaver) else None

    @property
    def resuming(self) -> bool:
        return bool(self.settings.get(keys.CONFIG_KEY_RESUMING))

    @property
    def checkpoints_in_background(self) -> bool:
        return bool(self.settings.get(keys.CONFIG_KEY_DURABILITY, "async") == "async")

    @property
    def scratchpad(self) -> Any:
        return self.settings.get(keys.CONFIG_KEY_SCRATCHPAD)

    @property
    def channels(self) -> Mapping[str, BaseChannel[Any, Any, Any]]:
        reader = self.settings.get(keys.CONFIG_KEY_READ)
        return reader.args[1] if reader else {}

    @property
    def checkpoint(self) -> RunnableConfig:
        """Where the checkpoint that this task started from is stored."""
        *_, (namespace, checkpoint) = self.settings[keys.CONFIG_KEY_CHECKPOINT_MAP].items()
        thread = self.settings.get("thread_id")
        return {
            "configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": checkpoint}
        }

    def read(self, names: Sequence[str]) -> dict[str, Any]:
        """Those of the named state fields that have a value."""
        channels = self.channels
        return {
            name: channels[name].get() for name in names if name in channels and channels[name].is_available()
        }

    def write(self, name: str, value: Any) -> None:
        """Write to a channel that is no field of the state."""
        self.settings[keys.CONFIG_KEY_SEND]([(name, value)])

    def replacement(self, name: str, value: Any) -> Any:
        """The update that sets a state field to this value, past its reducer if it has one."""
        reduces = isinstance(self.channels.get(name), BinaryOperatorAggregate | DeltaChannel)
        return Overwrite(value) if reduces else value

    def merges_messages_by_id(self) -> bool:
        channel = self.channels.get("messages")
        return isinstance(channel, DeltaChannel) or getattr(channel, "operator", None) is add_messages
