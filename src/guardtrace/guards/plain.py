"""Guards outside any framework."""

from collections.abc import Iterable
from typing import Any

from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Environment
from guardtrace._core.words import SCOPES, STAGES, one_of
from guardtrace.errors import ConfigError
from guardtrace.guards.guard import Guard, guards_of
from guardtrace.guards.memory import RunMemory
from guardtrace.guards.runner import Gate
from guardtrace.guards.site import Site


async def enforce_plain(
    io: Awaiting,
    environment: Environment,
    guards: Guard | Iterable[Guard],
    data: Any,
    attachments: Any,
    scope: str,
    stage: str,
    input: Any,
    tool: str | None,
    thread: str | None,
) -> Any:
    where, when = one_of(scope, SCOPES, "scope"), one_of(stage, STAGES, "stage")
    given = guards_of(guards if isinstance(guards, Iterable) else [guards], None)
    if given and not any(guard.applies(where, when) for guard in given):
        raise ConfigError(f"none of these guards can run at {where} scope, {when} stage")
    run = RunMemory(thread)
    applying = [guard.now(run) for guard in given if guard.applies(where, when, tool)]
    site = Site(io, environment, run, where, when, attachments, input, tool)
    return await Gate(applying, data, site).finish()
