"""Restores values in what a run gives its caller. The state and the checkpoint keep the placeholders."""

import operator
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.types import Overwrite

from guardtrace.conversation.answers import restore_message
from guardtrace.guards.masker import QUICK_CHARACTERS
from guardtrace.guards.restoring import Restorer
from guardtrace.langgraph._compat.task import INTERRUPT, Task
from guardtrace.langgraph._context import GraphContext
from guardtrace.langgraph._fields import is_machinery
from guardtrace.langgraph._messages import MESSAGES, as_messages
from guardtrace.langgraph._thread_edits import messages_update


class OutputRestorer:
    def __init__(self, restorer: Restorer, *, with_long_results: bool = False) -> None:
        """A run's output is restored on its event loop at every turn, which a long result would hold up."""
        self._restorer = restorer
        self._with_long_results = with_long_results
        self._messages: dict[int, tuple[BaseMessage, BaseMessage]] = {}
        """By a message's identity, the message and its restored form. Each state repeats the history."""

    def restored(self, output: Any) -> Any:
        """A state, an update or any part of one. What a reviewer is asked stays as it is."""
        if (
            isinstance(output, ToolMessage)
            and not self._with_long_results
            and len(output.text) > QUICK_CHARACTERS
        ):
            return output
        if isinstance(output, BaseMessage):
            if id(output) not in self._messages:
                self._messages[id(output)] = (
                    output,
                    restore_message(MESSAGES, output, self._restorer, with_data=True),
                )
            return self._messages[id(output)][1]
        if isinstance(output, Overwrite):
            return Overwrite(self.restored(output.value))
        if type(output) is list:
            items = list(map(self.restored, output))
            return output if all(map(operator.is_, items, output)) else items
        if type(output) is dict:
            return {key: value if key == INTERRUPT else self.restored(value) for key, value in output.items()}
        return output if is_machinery(output) else self._restorer.in_data(output)


async def restore_run_output(context: GraphContext) -> bool:
    """Have the rest of this run's output restored for the context's masks. False if it already is."""
    if not context.restores:
        return False
    guards = [guard for guard in context.guards if guard.restores_answers]
    masks = {(guard.check.identity, guard.action) for guard in guards}
    if masks <= context.graph_run.restored_masks or context.task.loop is None:
        return False
    context.graph_run.restored_masks |= masks
    if restorer := await context.answer_restorer():
        context.task.change_output(OutputRestorer(restorer).restored)
    return restorer is not None


def update_for_new_output(task: Task, field: object) -> dict[str, Any]:
    """An update that changes nothing. LangGraph gives the caller the state again only after an update."""
    state = task.state()
    if field is None and (messages := task.messages()):
        return {
            "messages": messages_update(task, messages, {len(messages) - 1: as_messages(messages[-1:])[0]})
        }
    return {name: state[name] for name in state if not task.has_reducer(name) and field in (None, name)}
