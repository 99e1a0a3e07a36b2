"""A chat model that plays the judge."""

import asyncio
import json
import time
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import Field

from tests.support import BAD


def verdict(severity, reason="The judge's own words."):
    return json.dumps({"reason": reason, "severity": severity})


class Judge(BaseChatModel):
    """Flags BAD, unless `answer` is given: a text, a message, an exception, or a function of the question."""

    answer: Any = None
    delay: float = 0
    seen: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "judge"

    def _reply(self, messages):
        self.seen.append(messages)
        question = messages[-1].content
        answer = self.answer(question) if callable(self.answer) else self.answer
        if isinstance(answer, Exception):
            raise answer
        answer = verdict(6 * (BAD in str(question))) if answer is None else answer
        return answer if isinstance(answer, AIMessage) else AIMessage(answer)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        time.sleep(self.delay)
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages))])

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        await asyncio.sleep(self.delay)
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages))])

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        yield ChatGenerationChunk(message=AIMessageChunk(self._reply(messages).content))
