"""The LangGraph task that the current code runs in.

LangGraph has no public way to read a task's state or input. What it puts in a task's config
is found by its type, not by its key.
"""

import asyncio
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Final, TypeGuard

from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal import _constants
from langgraph.channels import BaseChannel, BinaryOperatorAggregate, DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde import _msgpack
from langgraph.graph import add_messages
from langgraph.pregel.protocol import StreamProtocol
from langgraph.runtime import Runtime
from langgraph.types import Interrupt, Overwrite

from guardtrace._core.driver import AWAITING, Awaiting
from guardtrace._core.words import as_list
from guardtrace.errors import under_uipath
from guardtrace.guards.escalation import ReviewTask
from guardtrace.langgraph._compat import unsupported
from guardtrace.verdict import FileResult, Finding, Verdict

INTERRUPT: Final = "__interrupt__"
_JOB_STREAM_MODES: Final = {"messages", "updates", "tasks"}


def _private(owner: object, name: str) -> Any:
    if not hasattr(owner, name):
        raise unsupported(f"`{name}` has changed")
    return getattr(owner, name)


_SEND: Final = _private(_constants, "CONFIG_KEY_SEND")
_RETURN: Final = _private(_constants, "RETURN")
NO_TASK_ID: Final = _private(_constants, "NULL_TASK_ID")

# These are plain data. Without this, LangGraph warns about them in a checkpoint, or refuses them.
_STORED: Final = {(kind.__module__, kind.__name__) for kind in (Verdict, FileResult, Finding, ReviewTask)}
setattr(_msgpack, _ALLOWED := "SAFE_MSGPACK_TYPES", _private(_msgpack, _ALLOWED) | _STORED)


def is_task_config(value: object) -> bool:
    """Told by an object that LangGraph puts in it, which data from a model or a user cannot hold."""
    settings = value.get("configurable") if isinstance(value, dict) else None
    return isinstance(settings, dict) and any(isinstance(each, Runtime) for each in settings.values())


def key_of(settings: Mapping[str, Any], kind: type) -> str | None:
    """Where LangGraph keeps its object of this type in a config."""
    return next((key for key, value in settings.items() if isinstance(value, kind) and key[:2] == "__"), None)


def is_task_scheduler(value: object) -> TypeGuard[functools.partial[Any]]:
    """Whether this setting of a config is the function through which a `@task` is started."""
    return type(value) is functools.partial and "schedule_task" in value.keywords


class Task:
    """Outside a graph, a task has no loop, no state and no checkpointer."""

    __slots__ = ("attempt", "checkpointer", "id", "loop", "settings")

    def __init__(self, config: RunnableConfig | None = None) -> None:
        config = config or var_child_runnable_config.get()
        self.settings: dict[str, Any] = config.get("configurable", {}) if config else {}
        self.id: str | None = None
        self.attempt: tuple[str | None, int] = None, 0
        """The id, and how often a retry policy has started the task."""
        self.loop: Any = None
        """LangGraph's own object for the run of the graph that this task is a step of."""
        self.checkpointer: BaseCheckpointSaver[Any] | None = None
        for key, value in self.settings.items():
            if key[:2] != "__" or value is None:
                continue
            if is_task_scheduler(value):
                self.loop = getattr(value.keywords["schedule_task"], "__self__", None)
            elif isinstance(value, Runtime) and value.execution_info:
                self.id = value.execution_info.task_id
                self.attempt = self.id, value.execution_info.node_attempt
            elif isinstance(value, BaseCheckpointSaver):
                self.checkpointer = value
        if (self.id is None) != (self.loop is None):
            raise unsupported("`schedule_task` has changed")
        if self.loop is None:
            self.checkpointer = None

    def enclosing(self) -> "Task | None":
        """The step of another graph in which this task's graph runs."""
        if self.loop is None:
            return None
        if not (config := _private(self.loop, "config")):
            raise unsupported("`config` has changed")
        task = Task(config)
        return task if task.loop else None

    @property
    def thread(self) -> Any:
        return self.settings.get("thread_id")

    @property
    def input(self) -> Any:
        """What the graph was given, before it dropped what its state has no field for."""
        given = _private(self.loop, "input")
        if given is None and self.checkpointer is None and self.enclosing() is None:
            raise unsupported("`input` has changed")
        return given

    @property
    def stores_at_exit(self) -> bool:
        """Whether the run stores no checkpoint but its last, and so not its input."""
        return any(value == "exit" for key, value in self.settings.items() if key[:2] == "__")

    @property
    def feeds_a_job(self) -> bool:
        """Whether `uipath run` is streaming this run, and so takes its last update for the job's output."""
        stream = self.settings.get(key_of(self.settings, StreamProtocol) or "") if under_uipath() else None
        return stream is not None and set(stream.modes) == _JOB_STREAM_MODES

    @property
    def channels(self) -> Mapping[str, BaseChannel[Any, Any, Any]]:
        if self.loop is None:
            return {}
        channels: Mapping[str, BaseChannel[Any, Any, Any]] = _private(self.loop, "channels")
        if not channels:
            raise unsupported("`channels` has changed")
        return channels

    @property
    def checkpoint(self) -> RunnableConfig:
        """Where the checkpoint that this task started from is stored."""
        checkpoints: dict[str, str] = self.settings["checkpoint_map"]
        # A `@task` lists its graph's checkpoint once more, under a namespace where none is stored.
        *_, own = checkpoints.values()
        namespace = next(namespace for namespace, checkpoint in checkpoints.items() if checkpoint == own)
        return {"configurable": {"thread_id": self.thread, "checkpoint_ns": namespace, "checkpoint_id": own}}

    @property
    def own_instructions(self) -> list[str]:
        """The texts of `create_agent`'s `system_prompt`. If they are not found, they are judged."""
        step = getattr(self._node("model"), "func", None)
        is_langchains = inspect.isfunction(step) and step.__module__.startswith("langchain.agents")
        cells = [cell.cell_contents for cell in getattr(step, "__closure__", None) or () if is_langchains]
        content = next((each.content for each in cells if isinstance(each, SystemMessage)), [])
        texts = (each.get("text") if isinstance(each, dict) else each for each in as_list(content))
        return [text for text in texts if text]

    @property
    def tool_names(self) -> Collection[str]:
        """All the tools of an agent, whichever of them its model is shown."""
        return getattr(self._node("tools"), "tools_by_name", ())

    @property
    def runs_tools(self) -> bool:
        """Whether this is a step of a `ToolNode`."""
        node = self.settings.get("checkpoint_ns", "").rpartition("|")[2].partition(":")[0]
        return hasattr(self._node(node), "tools_by_name")

    def change_output(self, change: Callable[[Any], Any]) -> None:
        """From now on, the run's caller gets each state and each update changed. The state itself is not."""
        stream = _private(self.loop, "stream")
        if not (callable(stream) and hasattr(stream, "modes")):
            raise unsupported("`stream` has changed")

        def emit(chunk: Any) -> None:
            namespace, mode, data = chunk
            stream((namespace, mode, change(data) if mode in ("values", "updates") else data))

        self.loop.stream = StreamProtocol(emit, stream.modes)

    def read(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of the named state fields that have a value."""
        channels = self.channels
        return {
            name: channels[name].get() for name in names if name in channels and channels[name].is_available()
        }

    def state(self) -> dict[str, Any]:
        return self.read(name for name in self.channels if ":" not in name and name[:2] != "__")

    def messages(self) -> list[Any]:
        messages = self.read(["messages"]).get("messages")
        return messages if isinstance(messages, list) else []

    def write(self, name: str, value: Any) -> None:
        """Write to a channel that is no field of the state."""
        if _SEND not in self.settings:
            raise unsupported("`CONFIG_KEY_SEND` has changed")
        self.settings[_SEND]([(name, value)])

    def show(self, update: Any) -> None:
        """Have the `updates` stream show this in place of what the task writes."""
        self.write(_RETURN, update)

    def shown_in(self, writes: Mapping[str, Any]) -> dict[str, Any]:
        """The update that the `updates` stream showed for a task with these writes."""
        return dict(writes.get(_RETURN) or {name: writes[name] for name in self.channels if name in writes})

    def replacement(self, name: str, value: Any) -> Any:
        """The update that sets a state field to this value, past its reducer if it has one."""
        return Overwrite(value) if self.has_reducer(name) else value

    def has_reducer(self, name: str) -> bool:
        return isinstance(self.channels.get(name), BinaryOperatorAggregate | DeltaChannel)

    def merges_messages_by_id(self) -> bool:
        channel = self.channels.get("messages")
        return isinstance(channel, DeltaChannel) or getattr(channel, "operator", None) is add_messages

    def _node(self, name: str) -> Any:
        return getattr(getattr(self.loop, "nodes", {}).get(name), "bound", None)


def pauses_in(writes: Iterable[Any], task_id: str | None = None) -> list[Interrupt]:
    """What each task waits on, or this one, according to a checkpoint's pending writes."""
    own = (write for write in writes if task_id in (None, write[0]))
    return [value[0] for _, channel, value in own if channel == INTERRUPT and value]


async def call_saver(saver: Any, io: Awaiting, method: str, *args: Any, **kwargs: Any) -> Any:
    """Call a checkpointer in the way that it serves. `list` gives a list."""
    if io is AWAITING and (_on_its_loop(saver) or not hasattr(saver, "loop")):
        try:
            called = getattr(saver, "a" + method)(*args, **kwargs)
            return [each async for each in called] if method == "list" else await called
        except NotImplementedError:  # A sync checkpointer, under async code in a node of a sync run.
            pass
    called = getattr(saver, method)(*args, **kwargs)
    return list(called) if method == "list" else called


def would_deadlock(saver: object, io: Awaiting) -> bool:
    """Whether a sync call is holding the very event loop that the checkpointer works on."""
    return io is not AWAITING and _on_its_loop(saver)


def _on_its_loop(saver: object) -> bool:
    try:
        return getattr(saver, "loop", None) is asyncio.get_running_loop()
    except RuntimeError:
        return False
