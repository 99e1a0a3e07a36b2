"""Judges what a model is about to read: the turn as it enters, and the history by its receipts."""

import asyncio
from collections.abc import Sequence
from typing import Any, Literal

from guardtrace._core.payload import Parts
from guardtrace.conversation.context import GuardContext
from guardtrace.conversation.history import History
from guardtrace.conversation.message_check import MessageCheck, unanswered_key
from guardtrace.conversation.messages import Message, MessageParts
from guardtrace.conversation.receipts import UNANSWERED
from guardtrace.conversation.sequence import Place
from guardtrace.conversation.tool_result import ResultCheck
from guardtrace.conversation.unstored_threads import forget_if_continued_elsewhere
from guardtrace.errors import STOPS
from guardtrace.guards.guard import Guard
from guardtrace.verdict import Scope

Parallel = Literal["wait", "skip", "start"]
"""What becomes of guards with `run_in_parallel`: they run like any other, are left to the model's call, or
are started for `finish_parallel` to wait for."""


class PromptCheck:
    """Checks a list of messages at these scopes. `messages` has them as they stand, also after a stop."""

    keeps_failed_turns = False
    """Whether the framework stores a blocked message and sends it again. Then only the last one is new."""

    def __init__(
        self, context: GuardContext, scopes: Sequence[Scope], guards: Sequence[Guard] | None = None
    ) -> None:
        self.context = context
        self.messages: list[Message] = []
        self.turn: list[int] = []
        """The positions of the messages since the model last spoke."""
        self.parallel: list[tuple[list[int], MessageCheck]] = []
        """The checks that are running beside the model's call, each with its messages' positions."""
        self._scopes = scopes
        self._places: list[Place] = [(scope, "pre") for scope in scopes]
        self._all_guards = context.guards if guards is None else guards
        self._guards = [
            guard for guard in self._all_guards if any(guard.applies(*each) for each in self._places)
        ]
        self.at_fault: list[int] = []
        """After a violation: the positions of the messages that were flagged together."""
        self._is_new_turn = True
        self._started_in_parallel: set[frozenset[bytes]] = set()

    @property
    def input(self) -> Parts:
        """The turn, as the rules of a post check receive it."""
        return MessageParts(self.context.format, [self.messages[at] for at in self.turn]).parts

    def follow(self, messages: Sequence[Message]) -> None:
        """Take up a prompt that an earlier call has checked."""
        self.messages = list(messages)
        self.turn = list(range(self.context.format.turn_start(messages), len(messages)))

    async def run(
        self,
        messages: Sequence[Message],
        *,
        is_new_turn: bool = True,
        parallel: Parallel = "wait",
        fields: dict[str, Any] | None = None,
    ) -> list[Message]:
        """The messages to go on with.

        A new turn is always judged. Otherwise it was judged as it entered, and this is the check before a
        model's call: it asks only about what other code has written since, which has no receipt.
        """
        context, self._is_new_turn = self.context, is_new_turn
        context.messages = self.messages = list(messages)
        await forget_if_continued_elsewhere(context, messages)
        start = await self._turn_start()
        self.turn = list(range(start, len(messages)))
        history = History(context, self._guards, self._scopes, self.messages, start, is_new_turn=is_new_turn)
        await history.read()
        beside = [] if parallel == "wait" else [guard for guard in self._guards if guard.overlaps_model]
        before = [guard for guard in self._all_guards if guard not in beside]
        checks = await self._checks(before, history.unjudged_system, not is_new_turn, fields)
        try:
            for _, check in checks if history.needs_request or len(checks) > 1 else ():
                await check.start()
            await history.check()
            for positions, check in checks:
                await self._finish(positions, check)
            if self.at_fault:  # A caller that routes on the verdicts gets no exception.
                self._mark_unanswered()
        except (*STOPS, asyncio.CancelledError):
            self._mark_unanswered()
            raise
        finally:
            for _, check in checks:
                check.abandon()
        if beside and parallel == "start":
            await self._start_parallel(beside, history.unjudged_system)
        context.note_own(self.messages)
        await context.thread_memory.save_new_values(context.io)
        return list(self.messages)

    async def finish_parallel(self) -> None:
        try:
            while self.parallel:
                await self._finish(*self.parallel.pop(0))
        except (*STOPS, asyncio.CancelledError):
            self._mark_unanswered()
            raise

    def abandon(self) -> None:
        while self.parallel:
            self.parallel.pop()[1].abandon()

    def without_flagged(self) -> list[Message]:
        """After a violation: the messages, with a removal notice for each that is at fault."""
        removed = self.context.format.removed([self.messages[at] for at in self.at_fault], self.messages)
        replacements = dict(zip(self.at_fault, removed, strict=True))
        return [replacements.get(at, message) for at, message in enumerate(self.messages)]

    async def _finish(self, positions: list[int], check: MessageCheck) -> None:
        earlier = self.at_fault
        self.at_fault = earlier + positions  # Stays so if the check raises.
        for at, message in zip(positions, await check.run_and_record(), strict=True):
            self.messages[at] = message
        if check.has_passed:
            self.at_fault = earlier

    async def _start_parallel(self, guards: Sequence[Guard], system: list[int]) -> None:
        """Run again for the same call, this starts a check only for what has changed."""
        only_unjudged = not self._is_new_turn and self.context.progress.has_called_model
        for positions, check in await self._checks(guards, system, only_unjudged, None):
            keys = frozenset(key for at in positions for key in self.context.format.keys(self.messages[at]))
            if keys not in self._started_in_parallel:
                self._started_in_parallel.add(keys)
                self.parallel.append((positions, check))
                await check.start()

    async def _checks(
        self, guards: Sequence[Guard], system: list[int], only_unjudged: bool, fields: dict[str, Any] | None
    ) -> list[tuple[list[int], MessageCheck]]:
        """One check for each tool result, and one for the rest of the turn. Each comes with its positions."""
        context, checks = self.context, []
        results = [at for at in self.turn if context.format.role(self.messages[at]) == "tool"]
        rest = [at for at in self.turn if at not in results]

        def check_of(
            positions: list[int], places: list[Place] = self._places, **options: Any
        ) -> MessageCheck:
            messages = [self.messages[at] for at in positions]
            return MessageCheck(
                context, places, messages, guards=guards, only_unjudged=only_unjudged, **options
            )

        # A reviewer must be shown the same turn after a restart, when the system prompt has lost its receipt.
        if system and (context.may_pause or not self._is_new_turn):
            part = "history" if context.may_pause else "turn"
            checks.append((system, check_of(system, self._later_places, part=part, with_run_files=False)))
            system = []
        if only_unjudged and rest:
            rest = [rest[number] for number in await check_of(rest).unjudged()]
        if has_rest := bool(system or rest or fields or not results):
            checks.append((system + rest, check_of(system + rest, fields=fields)))
        for at in results:
            with_run_files = not has_rest and at == results[0]
            checks.append(([at], self._result_check(at, guards, only_unjudged, with_run_files)))
        return checks

    @property
    def _later_places(self) -> list[Place]:
        """For what the user did not write. Once the turn has entered, agent scope does not cover it."""
        return self._places if self._is_new_turn else [("llm", "pre")]

    def _result_check(
        self, at: int, guards: Sequence[Guard], only_unjudged: bool, with_run_files: bool
    ) -> ResultCheck:
        """A result that other code made up, and that no guarded tool returned, meets tool guards here."""
        context, format, message = self.context, self.context.format, self.messages[at]
        places, call = self._later_places, None
        if context.guards_whole_agent and only_unjudged and context.holds("tool", "post"):
            calls = (call for earlier in reversed(self.messages[:at]) for call in format.tool_calls(earlier))
            call = next((each for each in calls if each.id == format.field(message, "tool_call_id")), None)
            places = [("tool", "post"), *places] if call else places
            guards = [guard for guard in guards if guard.must_pass_first or guard in self._guards]
        return ResultCheck(
            context,
            places,
            [message],
            guards=guards,
            tool=call and call.name,
            input=call and call.arguments,
            only_unjudged=only_unjudged,
            with_run_files=with_run_files,
        )

    async def _turn_start(self) -> int:
        """Messages that an earlier run left without a reply are history: a refused turn's, or an outage's."""
        context, format, messages = self.context, self.context.format, self.messages
        start = format.turn_start(messages)
        if start == 0 and len(messages) > 1 and (context.guards_whole_agent or not self._is_new_turn):
            start = int(format.role(messages[0]) == "system")  # The instructions are no part of the turn.
        enforcing = [guard for guard in self._guards if guard.enforces]
        last = len(messages) - 1
        while last > start and format.role(messages[last]) == "system":
            last -= 1
        if start >= last or format.role(messages[last]) != "user" or not enforcing:
            return start
        if self.keeps_failed_turns:
            return last
        await context.thread_memory.load(context.io)
        for at in range(last - 1, start - 1, -1):
            key = unanswered_key(format, messages[at])
            is_result = self._is_new_turn and format.role(messages[at]) == "tool"
            if is_result or any(context.receipts(guard).get(key, None) for guard in enforcing):
                return at + 1
        return start

    def _mark_unanswered(self) -> None:
        """Mark the turn's end. It is then history ahead of the next turn, but a whole turn if retried."""
        format = self.context.format
        asked = [self.messages[at] for at in self.turn if format.role(self.messages[at]) == "user"]
        for guard in (each for each in self._guards if each.enforces and asked):
            self.context.receipts(guard).put(unanswered_key(format, asked[-1]), None, UNANSWERED)
