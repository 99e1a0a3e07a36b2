"""A model on loopback that copies from its prompt whatever stands for a person's address."""

import json
import re
import uuid
from dataclasses import dataclass

from benchmarks.streaming.mocks import Server, streamed_reply, whole_reply

_CHUNK = 4
"""In characters, so every placeholder is split over several."""
_FIRST_TOKEN = 0.02


def greeting(address):
    return (
        f"Yes, I have {address} as your address. Your order left our warehouse this morning, "
        "and the courier should bring it to you before the end of the week."
    )


@dataclass(frozen=True)
class Request:
    body: str
    address: str | None
    """What the model took for the address that it was asked to use."""


class Model(Server):
    """Obeys the end of the user's last message: "Greet Ann.", "Mail Ann." or "Look up Ann."

    It takes the address from the first "Ann is at ..." in the prompt. `rate` is in chunks a second.
    """

    def __init__(self, rate):
        super().__init__({"/v1/chat/completions": self._chat})
        self.rate = rate
        self.requests = []

    def seconds_for(self, text):
        return len(_chunks(text)) / self.rate

    async def _chat(self, request):
        body = await request.json()
        order = re.search(r"(Greet|Mail|Look up) (\w+)\.$", _text(body["messages"][-1]))
        verb, name = order.groups() if order else (None, None)
        stated = re.search(rf"{name} is at (\S+)", " ".join(map(_text, body["messages"])))
        address = stated[1] if stated else None
        self.requests.append(Request(json.dumps(body), address))
        if verb == "Mail":
            return await self._call(request, body, "send_mail", {"to": address})
        if verb == "Look up":
            return await self._call(request, body, "look_up", {"name": name})
        text = greeting(address) if verb == "Greet" else "Done."
        if not body.get("stream"):
            return whole_reply({"content": text})
        deltas = [{"content": chunk} for chunk in _chunks(text)]
        return await streamed_reply(request, deltas, _FIRST_TOKEN, self.rate)

    async def _call(self, request, body, name, arguments):
        call, text = {"id": f"call_{uuid.uuid4().hex}", "type": "function"}, json.dumps(arguments)
        if not body.get("stream"):
            function = {"name": name, "arguments": text}
            return whole_reply(
                {"content": None, "tool_calls": [{**call, "function": function}]}, "tool_calls"
            )
        parts = [{**call, "function": {"name": name, "arguments": ""}}]
        parts += [{"function": {"arguments": chunk}} for chunk in _chunks(text)]
        deltas = [{"tool_calls": [{"index": 0, **part}]} for part in parts]
        return await streamed_reply(request, deltas, _FIRST_TOKEN, self.rate, "tool_calls")


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _chunks(text):
    return [text[at : at + _CHUNK] for at in range(0, len(text), _CHUNK)]
