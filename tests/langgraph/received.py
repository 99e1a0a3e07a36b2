"""What a model was really shown, and a way to wait for what happens on another thread."""

import asyncio

REMOVED = "[Removed by a guardrail.]"
WITHHELD = "[A file was withheld, because a guardrail could not read it.]"


def last_prompt(model):
    return [message.content for message in model.seen[-1]]


def all_seen(*models):
    """Every field of every message that these models were given."""
    return repr([model.seen for model in models])


async def until(condition):
    for _ in range(500):
        if condition():
            return
        await asyncio.sleep(0.01)
    raise AssertionError("it did not happen in five seconds")
