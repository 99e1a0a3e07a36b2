"""The events of a streamed response, as the core's streams need to read and rewrite them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final

from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types import responses

from guardtrace.conversation.blocks import in_fields
from guardtrace.conversation.chunks import ChunkFormat
from guardtrace.conversation.messages import Message

_TEXT: Final = ("response.output_text.delta", "response.refusal.delta")
_REASONING: Final = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
_FIRST: Final = ("response.created", "response.queued", "response.in_progress")
LAST: Final = ("response.completed", "response.incomplete", "response.failed")


class ResponseEvents(ChunkFormat):
    """For one stream."""

    def __init__(self) -> None:
        self._written: defaultdict[tuple[Any, ...], str] = defaultdict(str)
        self._repeats: set[int] = set()
        """The ids of the events that say nothing which the deltas before them have not said."""

    def merge(self, chunks: Sequence[Any]) -> list[Message]:
        """The finished items, and after them what the deltas say that is in none of those."""
        items, deltas = as_messages(_finished_items(chunks)), defaultdict(list)
        for event in (each for each in chunks if isinstance(getattr(each, "delta", None), str)):
            deltas[_part_of(event)].append(event.delta)
        known, blocks = _texts(items), []
        for (kind, *_), text in ((part, "".join(pieces)) for part, pieces in deltas.items()):
            if not text or any(text in each for each in known):
                continue
            if kind in (*_TEXT, *_REASONING):
                blocks.append({"type": "output_text" if kind in _TEXT else "reasoning_text", "text": text})
            else:
                items.append({"type": "function_call", "name": "", "arguments": text})
        shown = [block for block in blocks if block["type"] == "output_text"]
        groups = ([block for block in blocks if block not in shown], shown)
        return items + [{"role": "assistant", "content": group} for group in groups if group]

    def replay(self, chunks: Sequence[Any], rewritten: Sequence[Message] | None) -> Sequence[Any]:
        if rewritten is None:
            return chunks
        items = as_items(_finished_items(chunks), rewritten)
        first = [event for event in chunks if event.type in _FIRST and not event.response.output]
        return [*first, *events_of(items, next((each for each in chunks if each.type in LAST), None))]

    def measure(self, chunk: Any) -> tuple[int, int]:
        if chunk.type in (*_TEXT, *_REASONING):
            self._written[_part_of(chunk)] += chunk.delta
            return len(chunk.delta), len(chunk.delta) if chunk.type in _TEXT else 0
        if chunk.type not in (*LAST, "error"):
            texts = _texts(as_messages(chunk.response.output if chunk.type in _FIRST else [chunk]))
            if all(text in self._written.values() for text in texts):
                self._repeats.add(id(chunk))
        return 0, 0

    def waits_for_last_check(self, chunk: Any) -> bool:
        return chunk.type not in (*_TEXT, *_REASONING) and id(chunk) not in self._repeats

    def split(self, chunk: Any, at: int) -> tuple[Any, Any] | None:
        if not at or getattr(chunk, "logprobs", None):
            return None
        first, second = (
            chunk.model_copy(update={"delta": each}) for each in super().split(chunk.delta, at) or ()
        )
        return first, second

    def text(self, chunk: Any) -> str:
        return str(chunk.delta) if chunk.type == _TEXT[0] else ""

    def text_chunk(self, like: Any, text: str) -> Any:
        return like.model_copy(update={"delta": text, "logprobs": []})

    def with_text(self, chunk: Any, text: str) -> Any:
        return chunk if text == chunk.delta else self.text_chunk(chunk, text)

    def ends_text(self, chunk: Any) -> bool:
        return chunk.type in LAST or chunk.type.endswith(".done")

    def with_repeated_text(self, chunk: Any, change: Callable[[list[str]], list[str]]) -> Any:
        return _with_texts(chunk, change)

    def opening(self, chunks: Sequence[Any]) -> Sequence[Any]:
        return [chunk for chunk in chunks if not self.waits_for_last_check(chunk)]

    def remainder(
        self, chunks: Sequence[Any], checked: Sequence[Message], sent: Sequence[Any]
    ) -> Sequence[Any]:
        announced = {_part_of(event) for event in sent if event.type != _TEXT[0]}
        events = [event for event in self.replay(chunks, checked) if _part_of(event) not in announced]
        first = next(at for at, event in enumerate(events) if self.text(event))
        rest = events[first].delta[sum(len(self.text(event)) for event in sent) :]
        return [*events[:first], self.text_chunk(events[first], rest), *events[first + 1 :]]


def as_messages(items: Sequence[Any]) -> list[Message]:
    return [
        each if isinstance(each, dict) else each.model_dump(exclude_unset=True, by_alias=True)
        for each in items
    ]


def as_items(items: Sequence[Any], checked: Sequence[Message]) -> list[Any]:
    """The output items, with those that a guard has changed made anew."""
    triples = zip(items, as_messages(items), checked, strict=False)
    return [item if new == old else type(item).model_construct(**new) for item, old, new in triples]


def text_item(text: str) -> responses.ResponseOutputMessage:
    """With the id that the SDK gives the items of other APIs, which it never sends to a provider."""
    part = responses.ResponseOutputText(type="output_text", text=text, annotations=[])
    return responses.ResponseOutputMessage(
        id=FAKE_RESPONSES_ID, type="message", role="assistant", status="completed", content=[part]
    )


def events_of(items: Sequence[Any], last: Any) -> Iterator[Any]:
    """A stream of these items. `last` is the event that ended the model's own stream, if one did."""
    events: list[tuple[Any, str, dict[str, Any]]] = []
    for at, item in enumerate(items):
        whole = {"output_index": at, "item": item}
        is_message = item.type == "message"
        empty = item.model_copy(update={"content": []}) if is_message else item
        events.append((responses.ResponseOutputItemAddedEvent, "output_item.added", whole | {"item": empty}))
        for number, part in enumerate(item.content if is_message else ()):
            where = {"item_id": item.id, "output_index": at, "content_index": number, "logprobs": []}
            if part.type == "output_text":
                events.append(
                    (responses.ResponseTextDeltaEvent, "output_text.delta", where | {"delta": part.text})
                )
                events.append(
                    (responses.ResponseTextDoneEvent, "output_text.done", where | {"text": part.text})
                )
        events.append((responses.ResponseOutputItemDoneEvent, "output_item.done", whole))
    for number, (kind, name, fields) in enumerate(events):
        yield kind.model_construct(type=f"response.{name}", sequence_number=number, **fields)
    if last is not None:
        yield last.model_copy(update={"response": last.response.model_copy(update={"output": list(items)})})


def completed_event() -> Any:
    """Ends a stream that no model has written."""
    response = responses.Response.model_construct(id=FAKE_RESPONSES_ID, object="response", output=[])
    return responses.ResponseCompletedEvent.model_construct(
        type="response.completed", response=response, sequence_number=0
    )


def _with_texts(value: Any, change: Callable[[list[str]], list[str]]) -> Any:
    """An event, or a part of one, with the texts that it shows changed. A list's texts are one message's."""
    if isinstance(value, list):
        texts = iter(change([each.text for each in value if _is_text(each)]))
        return [
            each.model_copy(update={"text": next(texts)}) if _is_text(each) else _with_texts(each, change)
            for each in value
        ]
    if _is_text(value):
        return _with_texts([value], change)[0]
    inner = {name: getattr(value, name, None) for name in ("response", "output", "item", "content", "part")}
    changed = {name: _with_texts(each, change) for name, each in inner.items() if each}
    return value.model_copy(update=changed) if changed else value


def _is_text(value: Any) -> bool:
    return getattr(value, "type", None) in ("output_text", "response.output_text.done")


def _finished_items(events: Sequence[Any]) -> list[Any]:
    output = next((event.response.output for event in events if event.type in LAST), None)
    return output or [event.item for event in events if event.type == "response.output_item.done"]


def _part_of(event: Any) -> tuple[Any, ...]:
    names = ("type", "output_index", "content_index", "summary_index")
    return tuple(getattr(event, name, None) for name in names)


def _texts(messages: list[Message]) -> list[str]:
    return [text for path, text in in_fields(messages, ()) if path[-1] not in ("model", "response_id")]
