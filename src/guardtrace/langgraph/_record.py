"""The private state field in which middleware keeps a thread's receipts."""

from collections.abc import Mapping, Sequence
from typing import Any

from guardtrace.guards.guard import Guard
from guardtrace.guards.receipts import ThreadRecord
from guardtrace.langgraph._compat.task import Task


class Reducer:
    """Merges updates into the field. It also shows any step of the graph which guards are in force."""

    def __init__(self, guards: Sequence[Guard]) -> None:
        self.guards = guards

    def __call__(self, stored: Mapping[str, Any] | None, update: Mapping[str, Any]) -> dict[str, Any]:
        return ThreadRecord.merged(stored, update)


def records_in(task: Task) -> dict[str, Reducer]:
    """The field of each `GuardrailMiddleware` in a task's graph."""
    reducers = {name: getattr(channel, "operator", None) for name, channel in task.channels.items()}
    return {name: reducer for name, reducer in reducers.items() if type(reducer) is Reducer}
