"""What the contenders are given."""

import random
import uuid
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from uipath.platform.attachments import Attachment

ENGLISH = 'the claim was filed in March and "reviewed" twice before payment,\n'
MIXED = "la réclamation a été déposée 請求は三月に提出された заявка 📎 twice,\n"


@dataclass(frozen=True)
class Case:
    data: Any
    files: dict[str, Attachment] = field(default_factory=dict)
    history: list[BaseMessage] = field(default_factory=list)

    def messages(self) -> list[Any]:
        return [*self.history, HumanMessage(self.data, id="latest")]


def text(size: int, words: str = ENGLISH) -> str:
    """About `size` bytes of UTF-8."""
    shuffled = " ".join(random.Random(size).choices(words.split(" "), k=size // 3 + 1))
    return shuffled.encode()[:size].decode(errors="ignore")


def structure(size: int) -> dict[str, Any]:
    """Small records, about `size` bytes as JSON."""
    return {
        "rows": [
            {
                "id": row,
                "name": f"claimant {row}",
                "paid": row / 8,
                "tags": ["motor", "open"],
                "note": "n" * 8,
            }
            for row in range(size // 100)
        ]
    }


def files(count: int) -> dict[str, Attachment]:
    """As UiPath's runtime holds them."""
    ids = [str(uuid.uuid4()) for _ in range(count)]
    return {
        key: Attachment.model_validate(
            {"ID": key, "FullName": f"claim-{at}.pdf", "MimeType": "application/pdf"}
        )
        for at, key in enumerate(ids)
    }


def history(count: int) -> list[BaseMessage]:
    """Finished turns of 200 bytes a message."""
    return [(AIMessage if at % 2 else HumanMessage)(text(200), id=str(at)) for at in range(count)]


def typical() -> Case:
    return Case(text(2000), files(3))
