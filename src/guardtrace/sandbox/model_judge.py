"""A real judge for `llm_as_judge`: any model behind an OpenAI-compatible chat API."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import orjson

from guardtrace._local.documents.document import Media
from guardtrace._local.judging import SEVERITIES, BadAnswer, Rubric
from guardtrace.sandbox.refusals import JudgeFailed

_ANSWER_FORMAT = {
    "type": "json_schema",
    "json_schema": {
        "name": "judgement",
        "strict": True,
        "schema": {
            "type": "object",
            "properties": {
                "reason": {"type": "string"},
                "severity": {"type": "integer", "enum": list(SEVERITIES)},
            },
            "required": ["reason", "severity"],
            "additionalProperties": False,
        },
    },
}


@dataclass(frozen=True)
class ModelJudge:
    """A model behind an OpenAI-compatible chat API.

    Args:
        url: The API's base, such as `http://localhost:11434/v1`.
        model: The model's name there.
        api_key: Sent as a bearer token.
        timeout: Seconds to wait for an answer.
    """

    url: str
    model: str
    api_key: str | None = field(default=None, repr=False)
    timeout: float = 120.0

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("the judge's URL must look like http://localhost:11434/v1")
        if not self.model.strip():
            raise ValueError("the judge's model must not be empty")

    async def find_violation(self, rubric: Rubric, content: str | Media) -> str | None:
        """The model's reason if `content` breaks the rule. Raises `JudgeFailed` without a whole answer."""
        question = {
            "model": self.model,
            "messages": rubric.messages(content),
            "response_format": _ANSWER_FORMAT,
        }
        status, reply = await self._post({**question, "temperature": 0})
        if status == 400 and b"temperature" in reply:  # Some reasoning models take only their default.
            status, reply = await self._post(question)
        if status != 200:
            raise JudgeFailed(f"the judge's server answered HTTP {status}")
        try:
            return rubric.violation(content, *_answer_in(reply))
        except BadAnswer as error:
            raise JudgeFailed(str(error)) from None

    async def _post(self, body: dict[str, Any]) -> tuple[int, bytes]:
        url = f"{self.url.rstrip('/')}/chat/completions"
        headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(self.timeout), trust_env=True) as session,
                session.post(url, json=body, headers=headers, allow_redirects=False) as response,
            ):
                return response.status, await response.read()
        except TimeoutError:
            raise JudgeFailed(f"the judge did not answer within {self.timeout:g} s") from None
        except aiohttp.ClientError as error:
            raise JudgeFailed(f"the judge's server could not be reached ({type(error).__name__})") from None


def _answer_in(reply: bytes) -> tuple[str, object]:
    """What the model wrote, and why it stopped."""
    try:
        choice = orjson.loads(reply)["choices"][0]
        return str(choice["message"]["content"]), choice["finish_reason"]
    except (LookupError, TypeError, ValueError):
        raise JudgeFailed("the judge's answer is not the JSON that was asked for") from None
