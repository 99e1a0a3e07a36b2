"""Guards a plain function like a tool, and whatever a factory returns like that thing."""

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Final

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg
from uipath.platform.guardrails import GuardrailExclude

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.errors import ConfigError
from guardtrace.guards.guard import Guard
from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._context import GraphContext
from guardtrace.langgraph._fields import RUNNABLE_RESULTS, is_machinery
from guardtrace.langgraph._tool_call import GraphToolCall

_PLAIN: Final = (str, bytes, int, float, list, tuple, dict, type(None))


def guard_function(
    function: Callable[..., Any], guards: Sequence[Guard], guard_product: Callable[[Any], Any]
) -> Callable[..., Any]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError("a generator cannot be guarded as a whole; guard the model or tool inside it")
    return _Guarded(function, guards, guard_product).wrapper


class _Guarded:
    def __init__(
        self, function: Callable[..., Any], guards: Sequence[Guard], guard_product: Callable[[Any], Any]
    ) -> None:
        self.function = function
        self.guards = guards
        self.guard_product = guard_product
        self._name = getattr(function, "__name__", type(function).__name__)
        self._signature = inspect.signature(function)
        hints = {name: parameter.annotation for name, parameter in self._signature.parameters.items()}
        with contextlib.suppress(NameError, TypeError):  # Names that exist only for a type checker.
            hints = typing.get_type_hints(function, include_extras=True)
        returns = hints.pop("return", None)
        others = [guard for guard in guards if not guard.restores_in(self._name)]
        for_tools = all(guard.applies("tool", tool=self._name) for guard in others)
        for_models = any(guard.windows or guard.run_in_parallel for guard in others)
        self._is_factory = _is_class(returns, RUNNABLE_RESULTS) or for_models or not for_tools
        if self._is_factory and _is_class(returns, _PLAIN):
            raise self._no_factory()
        self._not_data = {"self", "cls", *(name for name, hint in hints.items() if _is_injected(hint))}

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return drive(self._call(BLOCKING, args, kwargs))

        @functools.wraps(function)
        async def acall(*args: Any, **kwargs: Any) -> Any:
            return await self._call(AWAITING, args, kwargs)

        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self.wrapper: Callable[..., Any] = acall if is_async else call

    def _no_factory(self) -> ConfigError:
        return ConfigError(
            f"cannot guard {self._name}(): it returns no model, tool or graph, and a guard leaves out the "
            "function itself by its `scopes`, `tools`, `stream` or `run_in_parallel`"
        )

    async def _call(self, io: Awaiting, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        given = {
            name: value
            for name, value in bound.arguments.items()
            if name not in self._not_data and not is_machinery(value)
        }

        async def call(arguments: dict[str, Any]) -> Any:
            if arguments is not given:
                for name in given:
                    del bound.arguments[name]
                bound.arguments.update(arguments)
            with listeners.without_streams() if is_held else contextlib.nullcontext():
                result = self.function(*bound.args, **bound.kwargs)
                return await result if io is AWAITING else result

        is_held = False
        if self._is_factory:
            if isinstance(product := await call(given), _PLAIN):
                raise self._no_factory()
            return self.guard_product(product)
        guarded = GraphToolCall(GraphContext(self.guards, io), self._name, given)
        guarded.checks_empty_arguments, is_held = False, guarded.holds_result
        async with guarded.context:
            result = await guarded.run_in_graph(call, "function", self._name)
        # It may be a factory after all, though it has no annotation to say so.
        return self.guard_product(result) if isinstance(result, RUNNABLE_RESULTS) else result


def _is_class(hint: Any, kinds: tuple[type, ...]) -> bool:
    origin = typing.get_origin(hint) or hint
    return isinstance(origin, type) and issubclass(origin, kinds)


def _is_injected(hint: Any) -> bool:
    marks = typing.get_args(hint)[1:] if typing.get_origin(hint) is Annotated else ()
    left_out = (GuardrailExclude, InjectedToolArg)
    marked = any(isinstance(mark, left_out) or _is_class(mark, left_out) for mark in marks)
    return marked or hint in (RunnableConfig, RunnableConfig | None)
