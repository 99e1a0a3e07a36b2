"""The interface through which the contract tests drive an agent, whatever framework it is built with.

Messages are dicts in OpenAI's chat format, both those that a test sends and those that the model saw.
"""

import abc
import asyncio
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Call:
    """A model's request for a tool. `arguments` is JSON text, which need not be valid."""

    arguments: str
    name: str = "echo"
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass
class Reply:
    """One reply of the model. `text` is a string, or a list of strings for several text blocks."""

    text: str | list[str] = ""
    calls: list[Call] = field(default_factory=list)
    reasoning: str = ""


@dataclass
class Tool:
    """A tool that takes `text` and `extra`, and returns `result(text)`. `ran` has each call's arguments."""

    result: Callable[[str], Any] = "echo {}".format
    name: str = "echo"
    ran: list[dict] = field(default_factory=list)

    def function(self):
        def echo(text: str, extra: dict | None = None):
            """Echo."""
            self.ran.append({"text": text} if extra is None else {"text": text, "extra": extra})
            return self.result(text)

        return echo


def call(*arguments, name="echo", text=""):
    """A reply that calls a tool once for each dict of arguments."""
    return Reply(text, [Call(json.dumps(each), name) for each in arguments])


def user(content):
    return {"role": "user", "content": content}


def text(words):
    return {"type": "text", "text": words}


def chat_calls(calls):
    return [
        {"id": each.id, "type": "function", "function": {"name": each.name, "arguments": each.arguments}}
        for each in calls
    ]


class Driver(abc.ABC):
    """One conversation with a guarded agent, whose model gives `replies` in turn and then "done"."""

    def __init__(self, guards, replies, tools, way):
        self.replies, self.way = list(replies), way
        self.prompts = []
        """The messages of each call to the model."""
        self.build(guards, tools)

    def ask(self, *messages):
        """Runs a turn and returns the answer's text. A string stands for a user's message."""
        turn = [user(each) if isinstance(each, str) else each for each in messages]
        return self.run_sync(turn) if self.way == "sync" else asyncio.run(self.run(turn))

    def next_reply(self, prompt):
        """The scripted model calls this with what it was given."""
        self.prompts.append(json.loads(json.dumps(prompt)))
        reply = self.replies.pop(0) if self.replies else "done"
        return Reply(reply) if isinstance(reply, str) else reply

    @abc.abstractmethod
    def build(self, guards, tools): ...

    @abc.abstractmethod
    def run_sync(self, turn): ...

    @abc.abstractmethod
    async def run(self, turn): ...
