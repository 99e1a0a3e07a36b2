"""A hand-written tool loop around a `Conversation`, with messages in OpenAI's chat format."""

import contextlib
import json

from guardtrace import Conversation, GuardrailError, GuardrailViolation, MemoryStore
from tests.scenarios.forms.application import Application
from tests.scenarios.guards import make_guard
from tests.scenarios.script import Prompt, ScriptedFailure

_SYSTEM = {"role": "system", "content": "Be brief."}


class ConversationApplication(Application):
    """The loop is written once, as a coroutine. With the sync methods it needs no event loop."""

    def __init__(self, scenario, service, record, stack):
        super().__init__(scenario, service, record, stack)
        self.memory = {"thread": self.thread, "store": MemoryStore()} if scenario.stored else {}

    def build(self, guards):
        guards = [make_guard(plan) for plan in guards]
        return Conversation(guards, client=self.client, reviewer=self.reviewer(), **self.memory)

    def run(self, messages):
        if self.scenario.asynchronous:
            return self.run_cancellable(self._turn(messages))
        try:
            self._turn(messages).send(None)
        except StopIteration as finished:
            return finished.value
        raise RuntimeError("the sync loop waited")

    async def _turn(self, messages):
        self.messages = list(messages)
        try:
            while calls := (await self._ask_model()).get("tool_calls"):
                for call in calls:
                    result = await self._call_tool(call["function"])
                    self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        except GuardrailViolation as violation:
            if violation.refusal is None:
                raise
            self.messages = [*messages, {"role": "assistant", "content": violation.refusal}]
        self.record.arrived("caller", "result", repr(self.messages[-1]))
        return self.messages[-1]["content"]

    async def _ask_model(self):
        prompt = await self._guarded("check_prompt", [_SYSTEM, *self.messages])
        if self.scenario.variant:  # Some loops go on with the checked messages, and some with their own.
            self.messages = prompt[1:]
        calls = {call["id"] for message in prompt for call in message.get("tool_calls") or ()}
        results = {message["tool_call_id"] for message in prompt if message["role"] == "tool"}
        reply = self.script.reply("main", Prompt(repr(prompt), calls, results))
        if self.scenario.reading == "stream" and not reply.calls:
            message = {"role": "assistant", "content": await self._stream(reply.chunks)}
        else:
            message = await self._guarded("check_reply", _message_of(reply))
            self.read_part(repr(message))
        self.messages.append(message)
        return message

    async def _stream(self, chunks):
        shown = ""

        def show(text):
            nonlocal shown
            shown += text
            self.read_part(shown)

        async def arriving():
            for chunk in chunks:
                yield chunk

        if self.scenario.asynchronous:
            async with contextlib.aclosing(self.agent.check_stream(arriving())) as texts:
                async for text in texts:
                    show(text)
        else:
            with contextlib.closing(self.agent.check_stream_sync(iter(chunks))) as texts:
                for text in texts:
                    show(text)
        return shown

    async def _call_tool(self, function):
        name, failures = function["name"], self.script.failures

        def run(text):
            return self.script.run(name, text)

        async def arun(text):
            return run(text)

        try:
            arguments = json.loads(function["arguments"])
            result = await self._guarded(
                "call_tool", name, arguments, arun if self.scenario.asynchronous else run
            )
        except GuardrailViolation as violation:
            if violation.refusal is None:
                raise
            return violation.refusal
        except Exception as error:
            if isinstance(error, GuardrailError) or self.script.failures == failures:
                raise
            if self.scenario.variant:
                return f"It failed: {error}"
            raise ScriptedFailure("the tool failed") from error
        self.read_part(result)
        return result

    async def _guarded(self, method, *arguments):
        if self.scenario.asynchronous:
            return await getattr(self.agent, method)(*arguments)
        return getattr(self.agent, f"{method}_sync")(*arguments)


def _message_of(reply):
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.tool, "arguments": json.dumps({"text": call.text})},
        }
        for call in reply.calls
    ]
    return {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {})
