"""Agents whose model gives prepared replies, and the three ways to run one."""

import asyncio

from agents import Agent, Runner, function_tool
from openai.types import responses

from tests.contract.driver import Reply
from tests.contract.openai_agents_driver import DrivenModel


class Scripted(DrivenModel):
    """Gives these replies in turn and then "done". A reply may be a function of the prompt."""

    def __init__(self, *replies):
        self.replies, self.prompts = list(replies), []
        self.before_the_end = None
        """An `asyncio.Event` that a stream waits for after its text."""

    def next_reply(self, prompt):
        self.prompts.append(prompt)
        reply = self.replies.pop(0) if self.replies else "done"
        reply = reply(prompt) if callable(reply) else reply
        return Reply(reply) if isinstance(reply, str) else reply

    async def stream_response(self, *arguments, **options):
        items = (await self.get_response(*arguments, **options)).output
        for at, item in enumerate(items):
            text = item.content[0].text if item.type == "message" else ""
            for start in range(0, len(text), 5):
                yield responses.ResponseTextDeltaEvent.model_construct(
                    type="response.output_text.delta", output_index=at, delta=text[start : start + 5]
                )
        if self.before_the_end:
            await asyncio.wait_for(self.before_the_end.wait(), 10)
        response = responses.Response.model_construct(id="response", output=items)
        yield responses.ResponseCompletedEvent.model_construct(type="response.completed", response=response)


def agent(*replies, name="Assistant", **options):
    return Agent(name, model=Scripted(*replies), **options)


def tool(each, **options):
    return function_tool(each.function(), name_override=each.name, strict_mode=False, **options)


async def streamed(guarded, given, events, **options):
    result = Runner.run_streamed(guarded, given, **options)
    async for event in result.stream_events():
        if event.type == "raw_response_event":
            events.append(event.data)
    return result


def shown(events):
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


WAYS = {
    "run": lambda *given, **options: asyncio.run(Runner.run(*given, **options)),
    "run_sync": Runner.run_sync,
    "run_streamed": lambda *given, **options: asyncio.run(streamed(*given, [], **options)),
}
