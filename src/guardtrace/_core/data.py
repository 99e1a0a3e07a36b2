"""The data under evaluation, in each form that a check may read it."""

from typing import Any

from guardtrace._core.driver import Awaiting
from guardtrace._core.payload import Parts, to_text, to_text_quickly
from guardtrace.errors import ConfigError
from guardtrace.verdict import Stage


class Data:
    """The data under evaluation, written out once however many checks read it.

    `text` is for a value that was parsed from text: the service then judges what was really written.
    """

    __slots__ = ("_input", "_source", "_stage", "_text", "value")

    def __init__(self, value: Any, input: Any, stage: Stage, text: str | None = None) -> None:
        self.value = value
        self._input = input
        self._stage = stage
        self._source = value if text is None else text
        self._text: str | None = None

    async def text(self, io: Awaiting) -> str:
        if self._text is None:
            self._text = to_text_quickly(self._source)
        if self._text is None:
            self._text = await io.offload(to_text, self._source)
        return self._text

    async def length(self, io: Awaiting) -> int:
        """Local rules take any object, so one that cannot be written out counts as empty."""
        try:
            return len(await self.text(io))
        except ConfigError:
            return 0

    async def arguments(self, io: Awaiting) -> tuple[Any, ...]:
        """What local rules receive. They see the pieces of messages as one text."""
        value = await self.text(io) if isinstance(self.value, Parts) else self.value
        if self._stage == "pre":
            return (value,)
        return to_text(self._input) if isinstance(self._input, Parts) else self._input, value
