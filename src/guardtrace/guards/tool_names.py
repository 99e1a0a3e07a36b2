"""Compares the names of tools as UiPath's agents do."""

import re
from typing import Any


def tool_key(name: str) -> str:
    """A tool's name as UiPath's agents spell it to a model."""
    return re.sub(r"[^A-Za-z0-9_-]", "", "_".join(name.split()))[:64]


def tool_keys(tools: Any) -> frozenset[str]:
    """Of a name, a tool or a function, or of several."""
    listed = [tools] if isinstance(tools, str) or hasattr(tools, "name") or callable(tools) else tools
    return frozenset(
        tool_key(getattr(each, "name", None) or getattr(each, "__name__", each)) for each in listed
    )
