"""Deals with the messages before a turn: by their receipts, or else by judging them once."""

from collections.abc import Collection, Sequence
from typing import Final

from langchain_core.messages import BaseMessage

from guardtrace._core.payload import to_text
from guardtrace.errors import GuardrailError, GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.guards.masking import mask
from guardtrace.guards.memory import Masks
from guardtrace.guards.receipts import CLEARED, REFUSED, Masked, Receipt, Rewritten
from guardtrace.langgraph import _approvals
from guardtrace.langgraph._checking import Checking
from guardtrace.langgraph._content.keys import BLOCK, block_keys, keys_in, keys_of, message_key
from guardtrace.langgraph._content.messages import Reading, placeholders, without_files
from guardtrace.langgraph._guarding import Guarding
from guardtrace.verdict import Scope

MAX_SEARCH: Final = 256
"""Requests spent on finding the messages at fault. After that, a flagged group gives way as a whole."""


class History:
    """The first `end` of some messages, which are changed in place. `known` keys were dealt with before."""

    def __init__(
        self,
        guarding: Guarding,
        scope: Scope,
        guards: Sequence[Guard],
        messages: list[BaseMessage],
        end: int,
        known: Collection[bytes] = (),
    ) -> None:
        self.guarding = guarding
        self.scope = scope
        self.messages = messages
        self._guards = [guard for guard in guards if guard.enforces]
        self._end = end
        self._known = known
        self._keys = self._read(messages[:end]) if self._guards else {}
        """The keys of each message that is not in a cleared block, by its place."""
        unknown = [self._split(guard)[1] for guard in self._guards]
        self.system = sorted({at for each in unknown for at in each if messages[at].type == "system"})
        """System messages without a receipt. They cannot give way, so the caller judges them."""
        self.needs_request = any(at not in self.system for each in unknown for at in each)

    async def settle(self) -> None:
        """Judge what has no receipt, and then apply every receipt."""
        started: dict[int, Search] = {}
        try:
            for number, guard in enumerate(self._guards):
                if self.needs_request:
                    # Later guards are asked at once, up to one that may change what the others see.
                    for later, each in enumerate(self._guards[number:], number):
                        if later not in started:
                            unknown = [at for at in self._split(each)[1] if at not in self.system]
                            await started.setdefault(later, Search(self, each, unknown)).start()
                        if each.rewrites:
                            break
                    self.give_way(await started[number].finish())
                if self._keys or guard.action.kind == "mask":
                    self._apply(guard)
                    self.needs_request = self.needs_request or (guard.rewrites and bool(self._keys))
        finally:
            for search in started.values():
                search.abandon()

    def withhold(self, files: Collection[str]) -> None:
        for at in list(self._keys) if files else ():
            self._put(at, without_files(self.messages[at], files))

    def give_way(self, places: Collection[int]) -> None:
        if not places:
            return
        gone = [self.messages[at] for at in places]
        for at, stand_in in zip(places, placeholders(gone, self.messages), strict=True):
            self._put(at, stand_in)

    def _read(self, messages: Sequence[BaseMessage]) -> dict[int, list[bytes]]:
        """A block of messages that every guard has cleared is not read again one by one."""
        receipts = [self.guarding.receipts(guard) for guard in self._guards]
        blocks = block_keys(messages)
        unsettled = {at for each in receipts for at in each.unsettled([key or b"" for key in blocks])}
        found: dict[int, list[bytes]] = {}
        for number in (*sorted(unsettled), len(blocks)):
            start = number * BLOCK
            own = dict(enumerate(map(keys_of, messages[start : start + BLOCK]), start))
            keys = [key for each in own.values() for key in each]
            if any(each.unsettled(keys) for each in receipts):
                found |= own
            elif number < len(blocks) and (block := blocks[number]):
                for each in receipts:
                    each.clear_block(block)
        return found

    def _put(self, at: int, message: BaseMessage) -> None:
        self.messages[at] = message
        self._keys[at] = keys_of(message)

    def _unsettled(self, guard: Guard) -> list[int]:
        pairs = [(at, key) for at, keys in self._keys.items() for key in keys if key not in self._known]
        found = self.guarding.receipts(guard).unsettled([key for _, key in pairs])
        return list(dict.fromkeys(pairs[number][0] for number in found))

    def _split(self, guard: Guard) -> tuple[dict[int, list[Receipt | None]], list[int]]:
        """The receipts of each message that is not plainly cleared; and those that lack one."""
        receipts, found, unknown = self.guarding.receipts(guard), {}, []
        for at in self._unsettled(guard):
            message, keys = self.messages[at], self._keys[at]
            found[at] = own = [receipts.get(key, message.id) for key in keys]
            if None in own and len(keys) > 1 and receipts.get(message_key(keys), message.id) is REFUSED:
                own.append(REFUSED)
            if (REFUSED in own and message.type == "system") or (None in own and REFUSED not in own):
                unknown.append(at)
        return found, unknown

    def _apply(self, guard: Guard) -> None:
        found, _ = self._split(guard)
        masks = None
        if any(isinstance(each, Masked) for receipts in found.values() for each in receipts):
            # In the order of the conversation, a resent value gets the placeholder that it had before.
            masks = self.guarding.masks(in_order=True)
        for at in range(self._end) if masks else found:
            message, receipts = self.messages[at], found.get(at, ())
            if at not in self.system and any(isinstance(each, Masked | Rewritten) for each in receipts):
                self._put(at, self._rewritten(guard, message, receipts, masks))
            elif masks and (not isinstance(text := message.content, str) or "[" in text or not text):
                masks.reserve(to_text(Reading([message]).parts))
        self.give_way([at for at, receipts in found.items() if REFUSED in receipts and at not in self.system])

    def _rewritten(
        self, guard: Guard, message: BaseMessage, receipts: Sequence[Receipt | None], masks: Masks | None
    ) -> BaseMessage:
        reading, values = Reading([message]), []
        for value, receipt in zip(reading.parts.values, receipts, strict=False):
            if masks:
                masks.reserve(to_text(value))
            if isinstance(receipt, Masked) and masks:
                value = mask(value, receipt.findings, masks)
            values.append(receipt.value if isinstance(receipt, Rewritten) else value)
        if masks:  # Its numbers may be new, and the thread will hold this text.
            for (_, key), receipt in zip(keys_in(reading, values), receipts, strict=False):
                if isinstance(receipt, Masked):
                    self.guarding.receipts(guard).put(key, message.id, CLEARED)
        return reading.rewritten(values)[0]


class Search:
    """Judges messages as one text for one guard, and if that is flagged, finds those at fault by halving."""

    def __init__(self, history: History, guard: Guard, places: list[int]) -> None:
        self._history = history
        self._guard = guard
        self._places = places
        self._opened: list[Checking] = []
        self._passed: list[Checking] = []
        self._gone: list[int] = []
        self._too_large = False

    async def start(self) -> None:
        if self._places and self._guard.action.kind != "escalate":
            await self._ask(self._places)

    async def finish(self) -> list[int]:
        """The places of the messages that must give way. The others get receipts."""
        if not self._opened:
            self._places = await self._unapproved() if self._places else []
        if not (places := self._places):
            return []
        kept = await self._clear(places, self._opened[0] if self._opened else await self._ask(places))
        if (
            1 < len(kept) < len(places)
            and not self._too_large
            and not await self._passes(await self._ask(kept))
        ):
            await self._flagged_together(kept)
        for checking in self._passed:
            await checking.issue_receipts()
        return self._gone

    def abandon(self) -> None:
        for checking in self._opened:
            checking.gate.abandon()

    async def _unapproved(self) -> list[int]:
        guarding, unknown = self._history.guarding, []
        approved = await _approvals.load(guarding.task, guarding.io, self._guard)
        for at in self._places:
            message, receipts = self._history.messages[at], guarding.receipts(self._guard)
            for key in approved.intersection(keys := keys_of(message)):
                receipts.put(key, message.id, CLEARED, private=True)
            if any(receipts.get(key, message.id) is None for key in keys):
                unknown.append(at)
        return unknown

    async def _clear(self, places: list[int], checking: Checking) -> list[int]:
        """Those of the places whose messages passed untouched."""
        if await self._passes(checking):
            self._passed.append(checking)
            return places if all(each.verdict for each in checking.gate.outcomes) else []
        if len(places) == 1:
            self._refuse(places[0], private=self._guard.rewrites)  # A reviewer or the user's code decided.
            return []
        if self._is_spent():
            await self._give_up(places)
            return []
        is_verdict = bool(checking.gate.outcomes) and not checking.gate.outcomes[0].verdict
        halves = [places[: len(places) // 2], places[len(places) // 2 :]]
        asked, passed = [await self._ask(half) for half in halves], len(self._passed)
        kept = [at for half, each in zip(halves, asked, strict=True) for at in await self._clear(half, each)]
        if is_verdict and kept == places:
            await self._flagged_together(places, passed)
            return []
        return kept

    async def _flagged_together(self, places: list[int], passed: int = 0) -> None:
        """No message is at fault alone, so the one that completes the violation gives way.

        That holds for this conversation alone, and so do the receipts of the others.
        """
        del self._passed[passed:]
        while len(places) > 1 and not self._guard.rewrites and not self._is_spent():
            clean, flagged = 1, len(places)  # Lengths of a prefix that passes, and of one that does not.
            while flagged - clean > 1:
                middle = (clean + flagged) // 2
                passes = await self._passes(await self._ask(places[:middle]))
                clean, flagged = (middle, flagged) if passes else (clean, middle)
            self._refuse(places[flagged - 1], private=True)
            places = places[: flagged - 1] + places[flagged:]
            if await self._passes(checking := await self._ask(places)):
                return await checking.issue_receipts(private=True)
        return await self._give_up(places)

    def _refuse(self, at: int, private: bool) -> None:
        message, guarding = self._history.messages[at], self._history.guarding
        guarding.receipts(self._guard).put(
            message_key(keys_of(message)), message.id, REFUSED, private=private
        )
        self._gone.append(at)

    async def _give_up(self, places: list[int]) -> None:
        if self._guard.rewrites and await self._passes(checking := await self._ask(places, act=True)):
            self._passed.append(checking)
        else:
            self._gone += places

    def _is_spent(self) -> bool:
        return self._guard.check.remote and len(self._opened) >= MAX_SEARCH

    async def _ask(self, places: list[int], act: bool = False) -> Checking:
        """The action fires on a single message; one that logs or masks needs no search, and fires on many."""
        history, guard = self._history, self._guard
        messages = [history.messages[at] for at in places]
        checking = await Checking.open(
            history.guarding, [guard], history.scope, "pre", messages, part="history"
        )
        site = checking.gate.site
        site.act = act or len(places) == 1 or guard.action.kind in ("log", "mask")
        site.masks = Masks  # Placeholders get their real numbers when the receipts are applied.
        self._opened.append(checking)
        await checking.gate.start()
        return checking

    async def _passes(self, checking: Checking) -> bool:
        """Whether the messages can go on, as they are or as the action left them."""
        try:
            await checking.decide()
            self._history.withhold(checking.withheld())
        except GuardrailViolation:
            return False
        except GuardrailError as error:
            if error.kind not in ("too_large", "degraded"):
                raise
            self._too_large |= error.kind == "too_large"
            return False
        return checking.gate.site.act or all(each.verdict for each in checking.gate.outcomes)
