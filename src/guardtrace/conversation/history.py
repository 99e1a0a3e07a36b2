"""Deals with the messages before a turn: by their receipts, or else by judging them once."""

from collections.abc import Collection, Sequence
from typing import Final

import orjson

from guardtrace._core.files import Inline
from guardtrace.conversation.context import GuardContext
from guardtrace.conversation.history_masks import mask_history, mask_restored_replies
from guardtrace.conversation.history_search import HistorySearch
from guardtrace.conversation.message_check import MessageCheck
from guardtrace.conversation.messages import ONLY_JSON, Message, MessageParts, key_of, message_key
from guardtrace.conversation.receipts import CLEARED, REMOVE, UNREAD, Masked, Receipt, Rewritten
from guardtrace.guards.guard import Guard
from guardtrace.verdict import Scope

_BATCH: Final = 32
"""So many messages in a row also get one key together, at a tenth of the cost of a key for each."""


class History:
    """The first `end` of some messages, which are replaced in that list. Call `read`, and then `check`."""

    def __init__(
        self,
        context: GuardContext,
        guards: Sequence[Guard],
        scopes: Sequence[Scope],
        messages: list[Message],
        end: int,
        is_new_turn: bool = True,
    ) -> None:
        self.unjudged_system: list[int] = []
        """Positions of system messages without a receipt. The caller judges them: they cannot be removed."""
        self.needs_request = False
        self._context = context
        self._guards = [guard for guard in guards if guard.enforces] if end else []
        self._scopes = scopes
        self._messages = messages
        self._end = end
        self._is_new_turn = is_new_turn
        self._keys: dict[int, list[bytes]] = {}
        """The keys of each message that is not in a batch which every guard has cleared, by its position."""

    async def read(self) -> None:
        context = self._context
        if self._guards and context.restores:
            await mask_restored_replies(context, self._messages, self._end)
        self._keys = self._keys_outside_cleared_batches() if self._guards else {}
        if not self._keys:
            return
        await context.thread_memory.load(context.io)
        unjudged = {at for guard in self._guards for at in self._receipts_of(guard)[1]}
        self.unjudged_system = sorted(
            at for at in unjudged if context.format.role(self._messages[at]) == "system"
        )
        self.needs_request = len(unjudged) > len(self.unjudged_system)

    async def check(self) -> None:
        """For each guard in turn: judge what has no receipt, and then apply every receipt."""
        searches: dict[Guard, HistorySearch] = {}
        try:
            for at, guard in enumerate(self._guards):
                if not (self._keys or guard.mask):
                    continue
                if self.needs_request:
                    await self._start_searches(self._guards[at:], searches)
                    self._remove(await searches[guard].finish())
                before = list(self._messages) if at and guard.action.kind == "escalate" else None
                await self._apply_receipts(guard)
                if before is not None and before != self._messages:
                    await self._check_again(self._guards[:at])
                self.needs_request = self.needs_request or guard.rewrites
        finally:
            for search in searches.values():
                search.abandon()

    async def _check_again(self, guards: Sequence[Guard]) -> None:
        """A reviewer's edit must pass the guards that came before the review."""
        again = History(self._context, guards, self._scopes, self._messages, self._end, self._is_new_turn)
        await again.read()
        await again.check()
        self._keys = {at: self._context.format.keys(self._messages[at]) for at in self._keys}

    async def _start_searches(self, guards: Sequence[Guard], searches: dict[Guard, HistorySearch]) -> None:
        """Guards are asked at once, up to the first that may change what the others see."""
        for guard in guards:
            receipts, unjudged = self._receipts_of(guard)
            if guard not in searches:
                unjudged = [at for at in unjudged if at not in self.unjudged_system]
                scope = next(scope for scope in self._scopes if guard.applies(scope, "pre"))
                searches[guard] = HistorySearch(self._context, guard, scope, self._messages, unjudged)
                await searches[guard].start()
            if guard.rewrites or any(UNREAD in each for each in receipts.values()):
                break

    def _keys_outside_cleared_batches(self) -> dict[int, list[bytes]]:
        format, messages = self._context.format, self._messages[: self._end]
        receipts = [self._context.receipts(guard) for guard in self._guards]
        batches = [
            self._batch_key(messages[at : at + _BATCH]) for at in range(0, self._end - _BATCH + 1, _BATCH)
        ]
        doubtful = {number for each in receipts for number in each.not_cleared(batches)}
        found: dict[int, list[bytes]] = {}
        for number in (*sorted(doubtful), len(batches)):
            start = number * _BATCH
            own = dict(enumerate(map(format.keys, messages[start : start + _BATCH]), start))
            keys = [key for each in own.values() for key in each]
            if any(each.not_cleared(keys) for each in receipts):
                found |= own
            elif number < len(batches) and batches[number]:
                for each in receipts:
                    each.clear_batch(batches[number])
        return found

    def _batch_key(self, messages: Sequence[Message]) -> bytes:
        """Empty if the messages hold anything but JSON's types."""
        format = self._context.format
        try:
            return key_of(orjson.dumps([format.own_instructions, format.as_json(messages)], option=ONLY_JSON))
        except orjson.JSONEncodeError:
            return b""

    def _receipts_of(self, guard: Guard) -> tuple[dict[int, list[Receipt | None]], list[int]]:
        """The receipts of each message that is not simply cleared, and the positions of those with none."""
        context, receipts = self._context, self._context.receipts(guard)
        pairs = [(at, key) for at, keys in self._keys.items() for key in keys]
        doubtful = [pairs[number] for number in receipts.not_cleared([key for _, key in pairs])]
        found, unjudged = {}, []
        for at in dict.fromkeys(
            at for at, key in doubtful if (guard.origin, "prompt", key) not in context.run_memory.offered
        ):
            message_id, keys = context.format.field(self._messages[at], "id"), self._keys[at]
            found[at] = own = [receipts.get(key, message_id) for key in keys]
            if None in own and len(keys) > 1 and receipts.get(message_key(keys), message_id) is REMOVE:
                own.append(REMOVE)
            role = context.format.role(self._messages[at])
            # Later in a turn, agent scope covers the user's messages alone.
            is_covered = self._is_new_turn or role == "user" or guard.applies("llm", "pre")
            if is_covered and (role == "system" if REMOVE in own else None in own):
                unjudged.append(at)
        return found, unjudged

    async def _apply_receipts(self, guard: Guard) -> None:
        found = {
            at: each for at, each in self._receipts_of(guard)[0].items() if at not in self.unjudged_system
        }
        if guard.mask:
            await self._mask(guard, found)
        else:
            for at, receipts in found.items():
                if any(isinstance(each, Rewritten) or each is UNREAD for each in receipts):
                    self._put(at, self._rewritten(self._messages[at], receipts))
        self._remove([at for at, receipts in found.items() if REMOVE in receipts])

    async def _mask(self, guard: Guard, receipts: dict[int, list[Receipt | None]]) -> None:
        masked = await mask_history(self._context, guard, self._messages, self._end, receipts)
        for at in masked.keys() - set(self.unjudged_system):
            self._put(at, masked[at])
            if any(isinstance(each, Masked) for each in receipts.get(at, ())):
                self._clear_masked(guard, masked[at])

    def _rewritten(self, message: Message, receipts: Sequence[Receipt | None]) -> Message:
        parts = MessageParts(self._context.format, [message])
        pieces = zip(parts.parts.values, receipts, strict=False)
        values = [receipt.value if isinstance(receipt, Rewritten) else value for value, receipt in pieces]
        files = zip(parts.files, receipts[len(values) :], strict=False)
        unread = [file.key for (_, _, file), each in files if each is UNREAD and isinstance(file, Inline)]
        return parts.rewritten(values, dict.fromkeys(unread))[0]

    def _clear_masked(self, guard: Guard, message: Message) -> None:
        """A masked message's numbers may be new, so it has no receipt yet."""
        format = self._context.format
        pieces = MessageParts(format, [message])
        for _, key in pieces.keys()[: len(pieces.paths)]:
            for earlier in self._guards[: self._guards.index(guard) + 1]:
                self._context.receipts(earlier).put(key, format.field(message, "id"), CLEARED)

    def _remove(self, positions: Collection[int]) -> None:
        if positions:
            removed = self._context.format.removed([self._messages[at] for at in positions], self._messages)
            for at, message in zip(positions, removed, strict=True):
                self._put(at, message)

    def _put(self, at: int, message: Message) -> None:
        self._messages[at] = message
        self._keys[at] = self._context.format.keys(message)


async def check_as_history(context: GuardContext, scope: Scope, messages: Sequence[Message]) -> list[Message]:
    """The messages with those at fault rewritten or removed, where there is no turn that could be blocked."""
    checked = list(messages)
    history = History(context, context.guards_at(scope, "pre"), [scope], checked, len(checked))
    await history.read()
    if instructions := history.unjudged_system:
        check = MessageCheck(context, [(scope, "pre")], [checked[at] for at in instructions], part="history")
        for at, message in zip(instructions, await check.run_and_record(), strict=True):
            checked[at] = message
    await history.check()
    return checked
