"""Judges history as one text for one guard. If that is flagged, finds the messages at fault by halving."""

from collections.abc import Sequence
from typing import Final

from guardtrace.conversation.context import GuardContext
from guardtrace.conversation.message_check import MessageCheck
from guardtrace.conversation.messages import Message, message_key
from guardtrace.conversation.receipts import CLEARED, REMOVE
from guardtrace.errors import GuardrailError, GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.verdict import Scope

MAX_SEARCH: Final = 256
"""Requests spent on finding the messages at fault. After that, a flagged group is removed as a whole."""


class HistorySearch:
    """Looks at the messages at these positions. After `start`, either `finish` or `abandon` must follow."""

    def __init__(
        self,
        context: GuardContext,
        guard: Guard,
        scope: Scope,
        messages: Sequence[Message],
        positions: list[int],
    ) -> None:
        self._context = context
        self._guard = guard
        self._scope = scope
        self._messages = messages
        self._positions = positions
        self._checks: list[MessageCheck] = []
        self._passed: list[MessageCheck] = []
        self._to_remove: list[int] = []
        self._too_large = False

    async def start(self) -> None:
        if self._positions and self._guard.action.kind == "escalate":
            self._positions = await self._not_approved_earlier()
        if self._positions:
            await self._ask(self._positions)

    async def finish(self) -> list[int]:
        """The positions of the messages that must be removed. The others get receipts."""
        if not (positions := self._positions):
            return []
        kept = await self._search(positions, self._checks[0])
        some_are_gone = 1 < len(kept) < len(positions) and not self._too_large
        if some_are_gone and not await self._passes(await self._ask(kept)):
            await self._remove_what_completes_the_violation(kept)
        for check in self._passed:
            check.issue_receipts()
        return self._to_remove

    def abandon(self) -> None:
        for check in self._checks:
            check.abandon()

    async def _not_approved_earlier(self) -> list[int]:
        context, receipts, unapproved = self._context, self._context.receipts(self._guard), []
        approved = await context.earlier_approvals(self._guard)
        for at in self._positions:
            message = self._messages[at]
            message_id, keys = context.format.field(message, "id"), context.format.keys(message)
            for key in (key for key in keys if key in approved):
                receipts.put(key, message_id, CLEARED, private=True)
            if any(receipts.get(key, message_id) is None for key in keys):
                unapproved.append(at)
        return unapproved

    async def _search(self, positions: list[int], check: MessageCheck) -> list[int]:
        """Those of the positions whose messages passed untouched."""
        if await self._passes(check):
            self._passed.append(check)
            return positions if all(result.verdict for result in check.results) else []
        if len(positions) == 1:
            self._remove(positions[0], private=self._guard.rewrites)  # A reviewer or the user's code decided.
            return []
        if self._is_spent():
            await self._give_up(positions)
            return []
        was_flagged = bool(check.results) and not check.results[0].verdict
        halves = [positions[: len(positions) // 2], positions[len(positions) // 2 :]]
        checks, passed_before = [await self._ask(half) for half in halves], len(self._passed)
        kept = [
            at for half, each in zip(halves, checks, strict=True) for at in await self._search(half, each)
        ]
        if was_flagged and kept == positions:
            await self._remove_what_completes_the_violation(positions, passed_before)
            return []
        return kept

    async def _remove_what_completes_the_violation(
        self, positions: list[int], passed_before: int = 0
    ) -> None:
        """For messages that are flagged only together. The receipts then hold for this conversation alone."""
        del self._passed[passed_before:]
        while len(positions) > 1 and not self._guard.rewrites and not self._is_spent():
            clean, flagged = 1, len(positions)  # Lengths of a prefix that passes, and of one that does not.
            while flagged - clean > 1:
                middle = (clean + flagged) // 2
                passes = await self._passes(await self._ask(positions[:middle]))
                clean, flagged = (middle, flagged) if passes else (clean, middle)
            self._remove(positions[flagged - 1], private=True)
            positions = positions[: flagged - 1] + positions[flagged:]
            if await self._passes(check := await self._ask(positions)):
                return check.issue_receipts(private=True)
        return await self._give_up(positions)

    def _remove(self, at: int, private: bool) -> None:
        format, message = self._context.format, self._messages[at]
        key = message_key(format.keys(message))
        self._context.receipts(self._guard).put(key, format.field(message, "id"), REMOVE, private=private)
        self._to_remove.append(at)

    async def _give_up(self, positions: list[int]) -> None:
        if self._guard.rewrites and await self._passes(check := await self._ask(positions, act=True)):
            self._passed.append(check)
        else:
            self._to_remove += positions

    def _is_spent(self) -> bool:
        return self._guard.check.remote and len(self._checks) >= MAX_SEARCH

    async def _ask(self, positions: list[int], act: bool = False) -> MessageCheck:
        """The action fires on a single message. One that logs or masks needs no search, and fires on many."""
        guard, messages = self._guard, [self._messages[at] for at in positions]
        check = MessageCheck(self._context, [(self._scope, "pre")], messages, guards=[guard], part="history")
        check.act = act or len(positions) == 1 or guard.action.kind in ("log", "mask")
        check.is_search = True
        self._checks.append(check)
        await check.start()
        return check

    async def _passes(self, check: MessageCheck) -> bool:
        """Whether the messages can go on, as they are or as the action left them."""
        try:
            await check.run()
        except GuardrailViolation:
            return False
        except GuardrailError as error:
            if error.kind not in ("too_large", "degraded"):
                raise
            self._too_large |= error.kind == "too_large"
            return False
        return check.act or all(result.verdict for result in check.results)
