"""Keeps a thread that has no store from restoring a value by a placeholder that another process gave out.

Each process numbers such a thread's values by itself. So it notes what it has written for the thread, and
gives up its placeholders when a history has a reply or a placeholder that came from elsewhere.
"""

from collections.abc import Iterable, Sequence

from guardtrace._local.placeholder import PLACEHOLDER
from guardtrace.conversation.context import GuardContext
from guardtrace.conversation.history_masks import as_before_restoring
from guardtrace.conversation.messages import Message


async def forget_if_continued_elsewhere(context: GuardContext, messages: Sequence[Message]) -> None:
    """Call it with the first prompt of each run."""
    if not context.notes_own_messages or context.run_memory.has_compared_history:
        return
    context.run_memory.has_compared_history = True
    replies = await as_before_restoring(context, messages, len(messages))
    others = [each for at, each in enumerate(messages) if at not in replies]
    telling = [*replies.values(), *_with_placeholders(context, others)]
    placeholders = await context.placeholders()
    if not context.marks_of(telling) <= placeholders.own_messages:
        placeholders.make_all_ambiguous()


def _with_placeholders(context: GuardContext, messages: Iterable[Message]) -> list[Message]:
    return [each for each in messages if any(map(PLACEHOLDER.search, context.texts_of([each])))]
