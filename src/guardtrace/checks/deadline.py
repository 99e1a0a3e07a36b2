"""Holds a local check's work to the evaluation's deadline."""

import time
from collections.abc import Awaitable
from typing import TypeVar

from guardtrace._uipath import isolation
from guardtrace.errors import GuardrailError

T = TypeVar("T")


async def within(seconds: float, work: Awaitable[T], deadline: float | None = None) -> T:
    """Raises `timeout`. Work in a thread runs on, and its result is dropped.

    `deadline`, by `time.monotonic`, is for work that shares its `seconds` with what came before.
    """
    try:
        async with isolation.timeout(seconds if deadline is None else deadline - time.monotonic()):
            return await work
    except TimeoutError:
        raise GuardrailError("timeout", f"no verdict within {seconds:g} s") from None
