"""One line of the doctor's report. No finding holds a token or a secret."""

from dataclasses import dataclass
from typing import Final, Literal

CORRECT_SETTING: Final = "Correct that setting, in the environment or in ./.env."


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "skipped", "warning", "fault"]
    detail: str
    fix: str | None = None
