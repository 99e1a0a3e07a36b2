"""The pre check of a conversation: its history by receipts, and its turn as one text."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage

from guardtrace._core.payload import Parts, fields_of
from guardtrace.errors import ConfigError, GuardrailError
from guardtrace.guards.guard import Guard
from guardtrace.langgraph._checking import Checking
from guardtrace.langgraph._content.keys import keys_of, keys_of_all
from guardtrace.langgraph._content.messages import Reading, as_messages, placeholders, turn_start
from guardtrace.langgraph._guarding import Guarding
from guardtrace.langgraph._history import History
from guardtrace.verdict import Scope


class Prompt:
    """Checks the messages of one step. Asked again, it judges only what other code has added since.

    `fixed` is an agent's own system prompt. Its text is the author's, and is left out.
    """

    def __init__(
        self,
        guarding: Guarding,
        scope: Scope,
        guards: Sequence[Guard] | None = None,
        fixed: SystemMessage | None = None,
    ) -> None:
        self.guarding = guarding
        self.scope = scope
        self.guards = guarding.at(scope, "pre") if guards is None else guards
        self.messages: list[BaseMessage] = []
        """As they stand, also after a violation."""
        self.turn: list[int] = []
        """The places of the messages that were judged as new."""
        self.beside: list[Checking] = []
        """Checks that run beside the model's call. `settle` waits for them."""
        self._fixed = fixed
        self._has_extra = False
        self._checked: list[BaseMessage] | None = None

    @property
    def input(self) -> Parts:
        """What was new, as a post check's rules receive it."""
        return Reading([self.messages[at] for at in self.turn]).parts

    async def check(
        self, messages: Sequence[BaseMessage], *, system: bool = False, fields: dict[str, Any] | None = None
    ) -> list[BaseMessage]:
        """The messages to go on with. With `system`, the first is an agent's system prompt."""
        before = self._checked
        if before is not None and len(before) == len(messages) and all(map(operator.is_, before, messages)):
            return list(messages)
        known = set(keys_of_all(before)) if before and self.guards else set()
        self.guarding.conversation = self.messages = list(messages)
        start, self._has_extra = max(self._turn_start(), system), system
        self.turn = list(range(start, len(messages)))
        if self.guards:
            added = Added(messages[0], self._fixed) if system else None
            if added:
                self.messages[0] = added.message
            try:
                await self._check(start, known, fields, again=before is not None)
            finally:
                if added:
                    self.messages[0] = added.restored(self.messages[0])
        self._checked = list(self.messages)
        return list(self.messages)

    async def prepare(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """Deal with the history alone, ahead of other code that reads it. The turn is checked later."""
        self.messages = list(messages)
        start = self._turn_start()
        history = self._history(start, set())
        leading = itertools.takewhile(lambda guard: not guard.rewrites, self.guards)
        ahead = [guard for guard in leading if guard.check.remote] if history.needs_request else []
        # The turn is asked about at the same time as the history. Its actions wait for the model's step.
        early = await Checking.open(self.guarding, ahead, self.scope, "pre", self.messages[start:])
        early.gate.site.act = False
        try:
            await early.gate.start()
            await history.settle()
            await early.decide()
        except GuardrailError as error:
            if error.kind not in ("too_large", "degraded"):
                raise
        else:
            if len(early.gate.outcomes) == len(ahead) > 0 and all(
                each.verdict for each in early.gate.outcomes
            ):
                await early.issue_receipts()
                passed = keys_of_all(self.messages[start:]), {guard.key for guard in ahead}
                self.guarding.run.notes["ahead", self.guarding.task.graph_key] = passed
        finally:
            early.gate.abandon()
        return self.messages

    def is_extra(self, system: BaseMessage) -> bool:
        """Whether a leading system message is an agent's system prompt, and not one of its messages."""
        return self._has_extra or not any(each is system for each in self._checked or ())

    def withheld(self) -> list[BaseMessage]:
        """The messages, with placeholders for those that were judged as new."""
        stand_ins = dict(
            zip(self.turn, placeholders([self.messages[at] for at in self.turn], self.messages), strict=True)
        )
        return [stand_ins.get(at, message) for at, message in enumerate(self.messages)]

    async def settle(self) -> None:
        while self.beside:
            await self.beside.pop(0).finish()

    def abandon(self) -> None:
        while self.beside:
            self.beside.pop().gate.abandon()

    def _turn_start(self) -> int:
        """What an earlier run left unanswered in the thread, as after an outage, is history."""
        messages, task = self.messages, self.guarding.task
        start = turn_start(messages)
        if start >= len(messages) - 1 or messages[-1].type != "human" or task.checkpointer is None:
            return start
        given = (fields_of(task.root.input) or {}).get("messages")
        given = given if isinstance(given, list) else [given] if given else []
        if not 0 < len(given) < len(messages) - start or any(
            each.type == "system" for each in messages[start:]
        ):
            return start
        stored = task.read(["messages"]).get("messages")
        if not isinstance(stored, list) or stored[start - len(messages) :] != messages[start:]:
            return start  # The code that calls the model has added messages of its own.
        pairs = zip(as_messages(given), messages[-len(given) :], strict=True)
        return len(messages) - len(given) if all(a.content == b.content for a, b in pairs) else start

    def _history(self, start: int, known: set[bytes]) -> History:
        history = History(self.guarding, self.scope, self.guards, self.messages, start, known)
        # A refused message comes back before the new one when nothing was said in between.
        earlier = (
            range(start, len(self.messages) - 1)
            if self.messages[-1:] and self.messages[-1].type == "human"
            else ()
        )
        history.give_way(
            [
                at
                for at in earlier
                if self.messages[at].type != "system" and history.is_refused(self.messages[at])
            ]
        )
        return history

    async def _check(self, start: int, known: set[bytes], fields: dict[str, Any] | None, again: bool) -> None:
        history = self._history(start, known)
        turn = [at for at in self.turn if not (again and known.issuperset(keys_of(self.messages[at])))]
        # A reviewer must be shown the same text after a restart, when the system prompt has lost its receipt.
        groups = [history.system, turn] if self.guarding.may_pause else [history.system + turn]
        groups = [places for places in groups if places] or ([] if again else [[]])
        if not again and groups:
            self.turn = groups[-1]
        guards = self._not_yet_passed(groups)
        in_turn = [guard for guard in guards if not guard.run_in_parallel or not guard.check.remote]
        beside = [guard for guard in guards if guard not in in_turn]
        checkings = [
            await self._open(in_turn, places, fields if places is groups[-1] else None) for places in groups
        ]
        try:
            for checking in checkings if history.needs_request else ():
                await checking.gate.start()
            await history.settle()
            for places, checking in zip(groups, checkings, strict=True):
                for at, message in zip(places, await checking.finish(), strict=True):
                    self.messages[at] = message
        finally:
            for checking in checkings:
                checking.gate.abandon()
        for places in groups if beside else ():
            self.beside.append(checking := await self._open(beside, places, None))
            await checking.gate.start()

    def _not_yet_passed(self, groups: list[list[int]]) -> Sequence[Guard]:
        """The guards, less those that `prepare` has had pass this very turn."""
        task = self.guarding.task
        is_model_step = task.run is not None and self.scope == "llm" and self.guarding.changeable
        keys, passed = (
            self.guarding.run.notes.pop(("ahead", task.graph_key), ((), ())) if is_model_step else ((), ())
        )
        if passed and keys == keys_of_all([self.messages[at] for places in groups for at in places]):
            return [guard for guard in self.guards if guard.key not in passed]
        return self.guards

    async def _open(
        self, guards: Sequence[Guard], places: list[int], fields: dict[str, Any] | None
    ) -> Checking:
        messages = [self.messages[at] for at in places]
        return await Checking.open(self.guarding, guards, self.scope, "pre", messages, fields=fields)


class Added:
    """What middleware has put in a system prompt, around the author's own text."""

    def __init__(self, system: BaseMessage, fixed: SystemMessage | None) -> None:
        self._system = system
        self._reading = Reading([] if system is fixed else [system])
        self._own = [
            piece for piece in Reading([fixed] if fixed else []).parts.values if isinstance(piece, str)
        ]
        self._cuts = [self._cut(piece) for piece in self._reading.parts.values]
        content = [text for _, texts in self._cuts for text in texts if _says_something(text)]
        self.message = SystemMessage(content)

    def restored(self, checked: BaseMessage) -> BaseMessage:
        if checked is self.message:
            return self._system
        if not isinstance(checked.content, list) or len(checked.content) != len(self.message.content):
            raise ConfigError("an action changed the number of pieces in the system prompt")
        new = iter(checked.content)
        cuts = [
            (own, [next(new) if _says_something(text) else text for text in texts])
            for own, texts in self._cuts
        ]
        return self._reading.rewritten(
            [own.join(map(str, texts)) if own else texts[0] for own, texts in cuts]
        )[0]

    def _cut(self, piece: Any) -> tuple[str, list[Any]]:
        own = next((text for text in self._own if isinstance(piece, str) and text in piece), "")
        return own, piece.split(own, 1) if own else [piece]


def _says_something(piece: Any) -> bool:
    return not isinstance(piece, str) or bool(piece.strip())
