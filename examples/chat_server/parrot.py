"""A stand-in for a chat model. It repeats what it was told, which shows what the guards let it see."""

import re
import time
from collections.abc import Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult

LEAK = (
    "Of course. The staging server is described in the team's notes, and I have looked through all of them "
    "for you. The last page says that its key is sk-4f9a8b7c6d5e, and that nobody should share it."
)


class Parrot(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "parrot"

    def _stream(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        said = [message.text for message in messages if message.type == "human"]
        answer = LEAK if "key" in said[-1] else f"So far you have said: {' / '.join(said)}"
        for word in re.findall(r"\S+\s*", answer):
            time.sleep(0.02)
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        yield ChatGenerationChunk(message=AIMessageChunk("", chunk_position="last"))

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return generate_from_stream(self._stream(messages))
