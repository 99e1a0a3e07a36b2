"""Calls a user's function of the text, and reads what it returns."""

import asyncio
import inspect
import operator
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeAlias

from guardtrace.errors import GuardrailError, is_graph_signal
from guardtrace.verdict import Finding

Result: TypeAlias = bool | Iterable[Finding]
TextFunction: TypeAlias = Callable[[str], Result | Awaitable[Result]]
Outcome: TypeAlias = bool | tuple[Finding, ...]
"""True, or at least one finding, is a violation."""


def takes_text(function: object) -> bool:
    """Whether it can be called with one argument, as far as its signature tells."""
    try:
        inspect.signature(function).bind("")  # type: ignore[arg-type]
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature.
        pass
    return True


def call(function: TextFunction, text: str) -> Outcome | Awaitable[Result]:
    """The function's outcome, or something to pass to `finish`. Raises `rule_error`."""
    try:
        result = function(text)
        return result if inspect.isawaitable(result) else _read(result, len(text))
    except Exception as error:
        raise failure_of(error) from None


async def finish(pending: Awaitable[Result], text: str) -> Outcome:
    try:
        return _read(await pending, len(text))
    except Exception as error:
        raise failure_of(error) from None


async def call_async(function: TextFunction, text: str) -> Outcome:
    """Call a function of either kind without holding up the event loop."""
    if inspect.iscoroutinefunction(function):
        outcome = call(function, text)
    else:
        outcome = await asyncio.to_thread(call, function, text)
    return await finish(outcome, text) if isinstance(outcome, Awaitable) else outcome


def describe_error(error: Exception) -> str:
    """The type and place of an exception in a user's function. Its text may quote the data."""
    frame = error.__traceback__ and error.__traceback__.tb_next
    place = f" at {frame.tb_frame.f_code.co_filename}:{frame.tb_lineno}" if frame else ""
    return type(error).__name__ + place


class _BadResult(Exception):
    """The function returned something that is no verdict."""


def failure_of(error: Exception) -> Exception:
    """What to raise for an exception that was just caught from a user's function."""
    if is_graph_signal(error):
        return error
    problem = str(error) if isinstance(error, _BadResult) else f"raised {describe_error(error)}"
    return GuardrailError("rule_error", f"the function {problem}")


def _read(result: Any, length: int) -> Outcome:
    """Strict, so that a forgotten `return` or a bare score never passes for a verdict."""
    if getattr(result, "shape", None) == ():  # A comparison in NumPy or PyTorch.
        result = result.item()
    if isinstance(result, bool):
        return result
    if isinstance(result, Finding):
        result = [result]
    if isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable):
        raise _BadResult(f"returned {type(result).__name__}; it must return a bool or a list of Finding")
    return tuple(
        sorted((_checked(each, length) for each in result), key=lambda each: (each.start, -each.end))
    )


def _checked(finding: object, length: int) -> Finding:
    if not isinstance(finding, Finding):
        raise _BadResult(f"returned a list of {type(finding).__name__}; it must hold only Finding")
    start, end = operator.index(finding.start), operator.index(finding.end)
    if not isinstance(finding.label, str) or not finding.label.strip():
        raise _BadResult("returned a Finding without a label")
    if not 0 <= start < end <= length:
        raise _BadResult(f"returned a Finding from {start} to {end}, in a text of {length} characters")
    return Finding(finding.label, start, end)
