"""Runs four conversations under a contender, and describes what the reader, the tool and the model got."""

import collections
import uuid
from dataclasses import dataclass
from pathlib import Path

from benchmarks.restoring.model import greeting

_DOMAIN = "@example.com"
_EARLY = 0.5
"""A value came as the answer streamed if this share of the model's remaining time was still to go."""
_LONG_CONVERSATION = [
    "Ann is at ann@example.com now. Mail Ann.",
    "Bob is at bob@example.com now. Mail Bob.",
    "Look up Cy.",
    "Di is at di@example.com now. Mail Cy.",
    "Mail Di.",
    "Mail Ann.",
    "Mail Bob.",
]


@dataclass(frozen=True)
class Outcome:
    words: str
    is_right: bool


@dataclass(frozen=True)
class Turn:
    text: str
    pieces: list[tuple[float, str]]
    recipients: list[str]
    error: str | None
    requests: list

    @property
    def name(self):
        """The person whom the user's message ends with."""
        return self.text.split()[-1].rstrip(".")

    @property
    def address(self):
        return self.name.lower() + _DOMAIN

    def delivery(self):
        if not self.recipients:
            return f"stopped by `{self.error}`" if self.error else "not sent"
        if self.recipients == [self.address]:
            return "delivered"
        return "to the wrong person" if self.recipients[0].endswith(_DOMAIN) else "to a placeholder"


class Trial:
    """One contender's conversations. Both of its workers keep their databases in `folder`."""

    def __init__(self, contender, model, folder):
        self._contender, self._model, self._folder = contender, model, folder

    async def run(self):
        tool_calls = {
            "whole": await self._talk(_LONG_CONVERSATION[:1], is_streamed=False),
            "streamed": await self._talk(_LONG_CONVERSATION[:1]),
        }
        return {
            "A placeholder split over chunks": self._split(
                await self._talk(["Ann is at ann@example.com now. Greet Ann."])
            ),
            "Tool arguments": _tool_arguments(tool_calls),
            "Over turns": _mails(await self._talk(_LONG_CONVERSATION)),
            "Two processes": _mails(await self._talk(_LONG_CONVERSATION, workers=2)),
            "Addresses in the databases": self._stored(),
        }

    async def _talk(self, texts, workers=1, is_streamed=True):
        """The workers take the turns of a new thread in rotation."""
        contender, thread, turns = self._contender, uuid.uuid4().hex, []
        for number, text in enumerate(texts):
            self._model.requests = []
            read = await contender.workers[number % workers].ask(
                mask=contender.mask,
                durability=contender.durability,
                url=contender.urls[number % workers],
                folder=self._folder,
                thread=thread,
                text=text,
                is_streamed=is_streamed,
            )
            turns.append(Turn(text, read["pieces"], **read["result"], requests=self._model.requests))
        return turns

    def _split(self, turns):
        (turn,) = turns
        answer = "".join(text for _, text in turn.pieces)
        if answer != greeting(turn.address):
            return _outcome(f"the reader gets `{answer.split()[3]}`", False, turns)
        value_at = next(at for at, _ in turn.pieces if turn.address in _shown_by(turn, at))
        is_early = turn.pieces[-1][0] - value_at > _EARLY * self._model.seconds_for(
            answer.partition(_DOMAIN)[2]
        )
        return _outcome("the address, as it streams" if is_early else "the address, at the end", True, turns)

    def _stored(self):
        is_clear = any(_DOMAIN.encode() in each.read_bytes() for each in Path(self._folder).iterdir())
        return Outcome("in clear" if is_clear else "none in clear", not is_clear)


def _shown_by(turn, moment):
    return "".join(text for at, text in turn.pieces if at <= moment)


def _tool_arguments(conversations):
    deliveries = {way: turn.delivery() for way, (turn,) in conversations.items()}
    if len(kinds := set(deliveries.values())) == 1:
        words = deliveries["whole"]
    else:
        words = ", ".join(f"{delivery} if {way}" for way, delivery in deliveries.items())
    return _outcome(words, kinds == {"delivered"}, [turn for (turn,) in conversations.values()])


def _mails(turns):
    mails = [turn for turn in turns if "Mail" in turn.text]
    counts = collections.Counter(turn.delivery() for turn in mails)
    words = ", ".join(f"{count} {delivery}" for delivery, count in counts.most_common())
    used = {(turn.name, turn.requests[0].address) for turn in mails if turn.requests}
    if len(used) > len({name for name, _ in used}):
        words += "; a person's placeholder changes"
    if len(used) > len({placeholder for _, placeholder in used}):
        words += "; two people share a placeholder"
    return _outcome(words, set(counts) == {"delivered"}, turns)


def _outcome(words, is_right, turns):
    if any(_DOMAIN in request.body for turn in turns for request in turn.requests):
        return Outcome(f"{words}; the model reads addresses", False)
    return Outcome(words, is_right)
