"""The pre check of a conversation: its history by receipts, and its turn as one text."""

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final

from langchain_core.messages import BaseMessage, SystemMessage

from guardtrace._core.payload import Parts, fields_of
from guardtrace.errors import ConfigError, GuardrailError
from guardtrace.guards.guard import Guard
from guardtrace.langgraph._checking import Checking
from guardtrace.langgraph._content.keys import file_key, keys_of, keys_of_all, message_key, turned_down
from guardtrace.langgraph._content.messages import Reading, as_messages, placeholders, turn_start
from guardtrace.langgraph._guarding import Guarding
from guardtrace.langgraph._history import History
from guardtrace.telemetry.facts import Part
from guardtrace.verdict import Scope

_content_of: Final = operator.attrgetter("content")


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
        self._start = 0
        self._checked: list[BaseMessage] | None = None
        self._contents: list[Any] = []
        self._turn_keys: list[bytes] = []
        """These two show what other code has since changed in place."""

    @property
    def input(self) -> Parts:
        """What was new, as a post check's rules receive it."""
        return Reading([self.messages[at] for at in self.turn]).parts

    async def check(
        self, messages: Sequence[BaseMessage], *, system: bool = False, fields: dict[str, Any] | None = None
    ) -> list[BaseMessage]:
        """The messages to go on with. With `system`, the first is an agent's system prompt."""
        before = self._checked
        if before is not None and self._is_unchanged(messages):
            return list(messages)
        known = {*self._turn_keys, *keys_of_all(self._untouched())} if before and self.guards else set()
        self.guarding.conversation = self.messages = list(messages)
        start = self._start = max(self._turn_start(), system)
        self._has_extra = system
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
        if self.guards:
            self._contents = list(map(_content_of, self.messages))
            self._turn_keys = self._changeable_keys(self.messages)
        return list(self.messages)

    async def prepare(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """Deal with the history alone, ahead of other code that reads it. The turn is checked later."""
        self.messages = list(messages)
        start = self._turn_start()
        history = History(self.guarding, self.scope, self.guards, self.messages, start)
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
                passed = await self._content(range(start, len(messages))), {guard.key for guard in ahead}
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

    def _is_unchanged(self, messages: Sequence[BaseMessage]) -> bool:
        before = self._checked or ()
        if len(before) != len(messages) or not all(map(operator.is_, before, messages)):
            return False
        is_same = all(map(operator.is_, self._contents, map(_content_of, messages)))
        return not self.guards or (is_same and self._turn_keys == self._changeable_keys(messages))

    def _changeable_keys(self, messages: Sequence[BaseMessage]) -> list[bytes]:
        """Of the turn's messages that are made of blocks. A string cannot be changed in place."""
        return keys_of_all(messages[at] for at in self.turn if not isinstance(messages[at].content, str))

    def _untouched(self) -> Iterator[BaseMessage]:
        """The messages of plain text that are as the last check left them."""
        pairs = zip(self._checked or (), self._contents, strict=True)
        return (
            message for message, content in pairs if message.content is content and isinstance(content, str)
        )

    def _turn_start(self) -> int:
        """Messages that got no reply in an earlier run are history: a refused turn's, or an outage's."""
        messages, task = self.messages, self.guarding.task
        start = turn_start(messages)
        if start >= len(messages) - 1 or messages[-1].type != "human":
            return start
        earlier = range(len(messages) - 2, start - 1, -1)
        start = next((at + 1 for at in earlier if self._was_turned_down(messages[at])), start)
        if task.checkpointer is None or self.guarding.may_pause:
            return start  # A resumed run has no input to go by, and must show the same turn.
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

    def _was_turned_down(self, message: BaseMessage) -> bool:
        key = turned_down(message_key(keys_of(message)))
        return any(self.guarding.receipts(guard).get(key, None) for guard in self.guards if guard.enforces)

    async def _check(self, start: int, known: set[bytes], fields: dict[str, Any] | None, again: bool) -> None:
        history = History(self.guarding, self.scope, self.guards, self.messages, start, known)
        turn = [at for at in self.turn if not (again and known.issuperset(keys_of(self.messages[at])))]
        # A reviewer must be shown the same text after a restart, when the system prompt has lost its receipt.
        groups = [history.system, turn] if self.guarding.may_pause else [history.system + turn]
        groups = [places for places in groups if places] or ([] if again else [[]])
        if not again and groups:
            self.turn = groups[-1]
        guards = await self._not_yet_passed(groups)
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

    async def _content(self, places: Iterable[int]) -> list[bytes]:
        """The keys of all that a check of these messages covers."""
        return keys_of_all(self.messages[at] for at in places) + list(
            map(file_key, await self.guarding.files())
        )

    async def _not_yet_passed(self, groups: list[list[int]]) -> Sequence[Guard]:
        """The guards, less those that `prepare` has had pass this very turn."""
        task = self.guarding.task
        is_model_step = task.run is not None and self.scope == "llm" and self.guarding.changeable
        keys, passed = (
            self.guarding.run.notes.pop(("ahead", task.graph_key), ((), ())) if is_model_step else ((), ())
        )
        if passed and keys == await self._content(at for places in groups for at in places):
            return [guard for guard in self.guards if guard.key not in passed]
        return self.guards

    async def _open(
        self, guards: Sequence[Guard], places: list[int], fields: dict[str, Any] | None
    ) -> Checking:
        messages = [self.messages[at] for at in places]
        # The run's files go with the turn, and not with a system prompt that is judged apart from it.
        part: Part = "history" if self.guarding.may_pause and places and places[-1] < self._start else "turn"
        return await Checking.open(
            self.guarding, guards, self.scope, "pre", messages, fields=fields, part=part
        )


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
