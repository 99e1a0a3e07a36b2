"""Holds a local check's work to the evaluation's deadline."""

from collections.abc import Awaitable
from typing import TypeVar

from guardtrace._uipath import isolation
from guardtrace.errors import GuardrailError

T = TypeVar("T")


async def within(seconds: float, work: Awaitable[T]) -> T:
    """Raises `timeout`. Work in a thread runs on, and its result is dropped."""
    try:
        async with isolation.timeout(seconds):
            return await work
    except TimeoutError:
        raise GuardrailError("timeout", f"no verdict within {seconds:g} s") from None
