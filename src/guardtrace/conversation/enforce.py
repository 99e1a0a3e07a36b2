"""Guards on one piece of data, outside any conversation's flow."""

from collections.abc import Iterable
from typing import Any

from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Environment
from guardtrace._core.files import entries_of
from guardtrace._core.words import SCOPES, STAGES, one_of
from guardtrace.conversation.blocks import is_blocks
from guardtrace.conversation.context import GuardContext
from guardtrace.conversation.dict_format import DICTS
from guardtrace.conversation.message_check import MessageCheck
from guardtrace.conversation.messages import MessageParts
from guardtrace.conversation.sequence import GuardSequence
from guardtrace.conversation.store import ThreadMemory
from guardtrace.errors import ConfigError
from guardtrace.guards.guard import Guard, guards_of
from guardtrace.guards.memory import RunMemory


class _EnforceContext(GuardContext):
    attachments: Any = ()

    async def run_files(self, all_turns: bool = False) -> list[Any]:
        return entries_of(self.attachments)


async def enforce(
    io: Awaiting,
    environment: Environment,
    guards: Guard | Iterable[Guard],
    data: Any,
    attachments: Any,
    scope: str,
    stage: str,
    input: Any,
    tool: str | None,
    thread: str | None,
) -> Any:
    where, when = one_of(scope, SCOPES, "scope"), one_of(stage, STAGES, "stage")
    given = guards_of(guards if isinstance(guards, Iterable) else [guards], None)
    if given and not any(guard.applies(where, when) for guard in given):
        raise ConfigError(f"none of these guards can run at {where} scope, {when} stage")
    run = RunMemory(thread)
    applying = [guard for guard in given if guard.applies(where, when, tool)]
    context = _EnforceContext(applying, io, environment, DICTS, run, ThreadMemory(run.thread))
    context.attachments = attachments
    messages = _as_messages(data)
    if not MessageParts(DICTS, messages).files:
        return await GuardSequence(context, [(where, when)], data, input=input, tool=tool).run()
    # As JSON text, an embedded file would pass for having been read.
    checked = await MessageCheck(context, [(where, when)], messages, input=input, tool=tool).run()
    return checked if messages is data else checked[0] if isinstance(data, dict) else checked[0]["content"]


def _as_messages(data: Any) -> list[Any]:
    """The data as a list of messages, if it is one of those, a single message, or a message's blocks."""
    if is_blocks(data):
        return [DICTS.new("user", data)]
    listed = data if isinstance(data, list) else [data]
    is_message = (
        isinstance(each, dict) and isinstance(each.get("role", each.get("type")), str) for each in listed
    )
    return listed if all(is_message) and any(isinstance(each.get("content"), list) for each in listed) else []
