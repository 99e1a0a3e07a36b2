"""Judges one tool result. Tool guards see it as the tool returned it, with JSON text parsed."""

from typing import Any, Final

from guardtrace._core.payload import parsed, to_text, unescaped
from guardtrace.conversation.blocks import is_blocks
from guardtrace.conversation.message_check import MessageCheck
from guardtrace.conversation.messages import ReplacedFiles
from guardtrace.conversation.sequence import Batch
from guardtrace.guards.guard import Guard
from guardtrace.guards.request import Request

_TEXT_BLOCK: Final = {"type", "text", "id"}


class ResultCheck(MessageCheck):
    """Takes one message. At pre, and where its content is a mix of blocks, it is judged like any other."""

    _is_parsed = False

    async def _read(self, batch: Batch, request: Request) -> list[Guard]:
        guards = await super()._read(batch, request)
        content = self._format.field(self.value[0], "content")
        self._is_parsed = batch.stage == "post"
        if not self._is_parsed:
            return guards
        if isinstance(content, str):
            request.text = unescaped(content)
            request.value = parsed(request.text)
        elif texts := _json_blocks(content):
            request.text = texts[0] if len(texts) == 1 else f"[{','.join(texts)}]"
            request.value = parsed(request.text)
        elif self._is_blocks(content):
            self._is_parsed = False
        else:
            request.value = content
        return guards

    def _write(self, value: Any, files: ReplacedFiles) -> None:
        if not self._is_parsed:
            return super()._write(value, files)
        content = self._format.field(message := self.value[0], "content")
        if texts := _json_blocks(content):
            values = value if len(texts) > 1 and isinstance(value, list) else [value]
            value = [{"type": content[0]["type"], "text": to_text(each)} for each in values]
        elif isinstance(content, str) and (parsed(content) is not content or not self._is_plain_value()):
            value = to_text(value)  # JSON text stays text.
        return self._set_messages([self._format.replace(message, ("content",), value)])

    def _is_blocks(self, content: Any) -> bool:
        return is_blocks(content) or not self._is_plain_value()

    def _is_plain_value(self) -> bool:
        """Whether the message only wraps what a function returned, which may be of any type."""
        return self._format.field(self.value[0], "tool_call_id") is None


def _json_blocks(content: Any) -> list[str]:
    """The texts, if each block is nothing but JSON text, as an MCP tool's are."""
    if not is_blocks(content) or not all(block.keys() <= _TEXT_BLOCK for block in content):
        return []
    texts = [block.get("text") for block in content]
    is_json = all(isinstance(text, str) and parsed(text) is not text for text in texts)
    return [unescaped(text) for text in texts] if is_json else []
