"""On a LangChain or LangGraph newer than those tested, has the canary prove once that guards still hold."""

import concurrent.futures
import functools
import re
import threading
from importlib.metadata import version
from typing import Final

from guardtrace.langgraph._compat import unsupported

TESTED: Final = {"langchain": (1, 7, 1), "langchain-core": (1, 9, 8), "langgraph": (1, 3, 6)}
_THREAD_NAME: Final = "guardtrace-canary"


def require_working_version() -> None:
    if not threading.current_thread().name.startswith(_THREAD_NAME) and (leak := _leak()):
        raise unsupported(leak)


@functools.cache
def _leak() -> str | None:
    if all(
        tuple(map(int, re.findall(r"\d+", version(name))[:3])) <= tested for name, tested in TESTED.items()
    ):
        return None
    from guardtrace.langgraph._canary import find_leak

    # In a thread of its own, so that it is no part of a run or a trace that the caller is in.
    with concurrent.futures.ThreadPoolExecutor(1, _THREAD_NAME) as pool:
        return pool.submit(find_leak).result()
