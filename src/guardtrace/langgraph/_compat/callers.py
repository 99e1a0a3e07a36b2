"""Two things that LangChain does not pass to a hook, and that are read from the calling frame."""

import functools
import inspect
import sys
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from guardtrace._core.driver import AWAITING, BLOCKING, drive


def listed_beside(middleware: object) -> Sequence[object]:
    """All the middleware of the `create_agent` call that is asking, or else just this one.

    If that list is not found, two middleware get the same name, which LangChain refuses.
    """
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        listed = frame.f_locals.get("middleware") if frame.f_code.co_name == "create_agent" else None
        if isinstance(listed, Sequence) and middleware in listed:
            return listed
    return [middleware]


class sync_or_async:
    """Makes a callback handler's coroutine, whose first argument is `io`, serve both kinds of call.

    An async call runs a plain method in the default executor, and a sync call ignores an async method's
    errors. So a coroutine that looks the method up gets an async one, and any other code a plain one.
    """

    def __init__(self, work: Callable[..., Coroutine[Any, Any, None]]) -> None:
        self._work = work

    def __get__(self, handler: object, owner: type) -> Any:
        if sys._getframe(1).f_code.co_flags & inspect.CO_COROUTINE:
            return functools.partial(self._work, handler, AWAITING)
        return lambda *args, **kwargs: drive(self._work(handler, BLOCKING, *args, **kwargs))
