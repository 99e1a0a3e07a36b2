"""Gives a tool that a mask names the values of that mask's placeholders."""

from collections.abc import Sequence
from typing import Any

from guardtrace._core.payload import parsed
from guardtrace._local.placeholder import PLACEHOLDER
from guardtrace.conversation.context import GuardContext
from guardtrace.errors import GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.guards.masker import Masker, is_value_of
from guardtrace.guards.placeholders import Placeholders
from guardtrace.guards.restoring import Restorer, map_strings, written
from guardtrace.verdict import Verdict


class ToolValues:
    def __init__(
        self, context: GuardContext, tool: str, guards: Sequence[Guard], placeholders: Placeholders
    ) -> None:
        self._io = context.io
        self._tool = tool
        self._checks = checks = [guard.check for guard in guards]
        self._placeholders = placeholders
        self._restorer = Restorer(
            placeholders, lambda masked: any(is_value_of(each, masked) for each in checks)
        )

    @staticmethod
    async def of(context: GuardContext, tool: str) -> "ToolValues | None":
        """None if no mask names the tool."""
        guards = [guard for guard in context.guards if guard.restores_in(tool)]
        return ToolValues(context, tool, guards, await context.placeholders()) if guards else None

    def restored(self, data: Any) -> Any:
        """The arguments with their values. It raises a refusal if a placeholder has no one value."""
        if isinstance(data, dict) and any(map(self._lacks_brackets, data.values())):
            data = {name: f"[{each}]" if self._lacks_brackets(each) else each for name, each in data.items()}
        return map_strings(data, self._restored_text)

    def masked(self, edit: Any) -> Any:
        for check in self._checks:
            edit = Masker(check, self._placeholders, self._io).mask(edit, (), "model")
        return edit

    def _lacks_brackets(self, argument: Any) -> bool:
        """A model may write a whole argument as `Email_1`."""
        return isinstance(argument, str) and self._restorer.value_for(f"[{argument}]") is not None

    def _restored_text(self, text: str) -> str:
        is_json = parsed(text) is not text
        for match in PLACEHOLDER.finditer(text):
            if self._placeholders.value_of(match[0]) is None:
                self._refuse_if_ours(match[0], label=match[1])
        return PLACEHOLDER.sub(
            lambda match: written(self._restorer.value_for(match[0]), is_json) or match[0], text
        )

    def _refuse_if_ours(self, placeholder: str, label: str) -> None:
        """Text such as `[Step_1]` is no placeholder of a check whose labels are known."""
        for check in self._checks:
            if check.labels is None or label.lower() in map(str.lower, check.labels):
                violation = GuardrailViolation(
                    f"Guardrail {check.name!r} blocked the run",
                    "a placeholder in the tool's arguments is unknown, or stands for more than one value",
                    Verdict(False, guardrail=check.name),
                    "tool",
                    "pre",
                    self._tool,
                )
                violation.refusal = (
                    f"The tool was not run, because {placeholder} stands for no known value. "
                    "Use the right placeholder, or ask the user for the value again."
                )
                raise violation
