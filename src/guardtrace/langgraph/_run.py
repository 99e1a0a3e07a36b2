"""What guards know of one run of one graph."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Final, Self

from langgraph.channels import UntrackedValue

from guardtrace.conversation.context import AgentProgress
from guardtrace.conversation.store import ThreadMemory
from guardtrace.guards.guard import Guard
from guardtrace.guards.memory import RunMemory
from guardtrace.langgraph._compat.task import Task
from guardtrace.langgraph._journal import InterruptJournal
from guardtrace.langgraph._store import CheckpointMemory, real_saver


class MiddlewareChannel(UntrackedValue[Any]):
    """A state field that never has a value. It shows each step of an agent which guard middleware it has."""

    def __init__(self, middleware: Any) -> None:
        super().__init__(object)
        # LangChain caches state schemas, which must not keep a client open.
        self.middleware = weakref.ref(middleware)

    def copy(self) -> Self:
        return self

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return self

    def update(self, values: Sequence[Any]) -> bool:
        return False


class GraphRun:
    """Outside a graph, each guarded call gets one of its own."""

    def __init__(self, task: Task) -> None:
        self.enclosing_task = task.enclosing()
        """The step of another graph in which this one runs."""
        parent = GraphRun.of(self.enclosing_task) if self.enclosing_task else None
        self.run_memory: RunMemory = parent.run_memory if parent else RunMemory(task.thread)
        self.thread_memory: ThreadMemory = _memory_for(task, parent)
        self.progress = AgentProgress()
        channels = task.channels.values()
        self.middleware: list[Any] = [
            each.middleware() for each in channels if isinstance(each, MiddlewareChannel)
        ]
        self.guards: list[Guard] = [guard for each in self.middleware for guard in each.guards]
        """Those of all this agent's guard middleware, in order."""
        self.guards_in_force: list[Guard] = [*(parent.guards_in_force if parent else ()), *self.guards]
        """With those of the agents around it."""
        self.journals: dict[tuple[str | None, int], InterruptJournal] = {}
        """By a task's id and attempt."""
        self.input: Mapping[str, Any] | None = None
        self.files_by_field: dict[str, tuple[list[Any], list[Any]]] = {}
        """A state field's items when it was last searched, and the attachments among them."""
        self.keys_by_text: dict[str, str] = {}
        self.node_prompts: dict[object, tuple[int, Any]] = {}
        """For each pre node, by its first guard: how many messages it last checked, and the last of them."""
        self.nodes_past_input: set[object] = set()
        """The pre nodes that have checked the input's other fields."""
        self.refused_calls: set[str | None] = set()
        self.message_edits: dict[str, list[list[Any]]] = {}
        """By a checkpoint's id: the changes to its messages that this run has left for the next."""
        self.writes_before_edits: dict[str, list[tuple[str, Any]]] = {}
        """By a checkpoint's id: the pending writes that those changes follow."""
        self.restored_masks: set[object] = set()
        """The masks whose values the run's output is given back."""
        self.was_input_refused = False
        self.invalid_answers = 0
        """How often a mask has made a structured answer invalid."""
        self.summariser_stop: Exception | None = None

    @staticmethod
    def of(task: Task) -> "GraphRun":
        if task.loop is None:
            return GraphRun(task)
        return _runs.get(task.loop) or _runs.setdefault(task.loop, GraphRun(task))


def lineage(task: Task) -> list[Task]:
    """This task, if it is in a graph, and then the task of each enclosing graph."""
    tasks = [task] if task.loop else []
    while tasks and (enclosing := GraphRun.of(tasks[-1]).enclosing_task):
        tasks.append(enclosing)
    return tasks


def _memory_for(task: Task, parent: GraphRun | None) -> ThreadMemory:
    saver, thread = real_saver(task.checkpointer), None if task.thread is None else str(task.thread)
    if parent and (
        saver is None
        or (getattr(parent.thread_memory, "saver", None), parent.thread_memory.thread) == (saver, thread)
    ):
        return parent.thread_memory
    return CheckpointMemory(saver, thread) if saver and thread else ThreadMemory(thread)


_runs: Final[weakref.WeakKeyDictionary[Any, GraphRun]] = weakref.WeakKeyDictionary()
