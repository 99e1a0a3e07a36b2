"""A guard: a check, what to do about a violation, and where it applies."""

import copy
import re
from collections.abc import Iterable
from typing import Any, Final, Literal, Protocol, Self

from uipath.platform.guardrails import BuiltInValidatorGuardrail, GuardrailAction

from guardtrace._core.evaluation import Environment
from guardtrace._core.words import SCOPES, STAGES, as_list, one_of
from guardtrace.checks.validators import AnyCheck, as_check
from guardtrace.errors import OUTAGE_KINDS, ConfigError, GuardrailError
from guardtrace.guards.actions import Action, BlockAction, as_action
from guardtrace.verdict import Scope, Stage

Policy = Literal["raise", "allow"]
_POLICIES: Final[tuple[Policy, ...]] = ("raise", "allow")
_BLOCK: Final = BlockAction()


class Client(Protocol):
    environment: Environment


class Guard:
    """Means the same in a node, in middleware and as a decorator.

    No `stage` means every stage that the check serves. No `scopes` means wherever the guard is put, and
    naming `tools` means tool scope. `tool_files` sends those of the run's files that a tool call mentions
    by id.
    """

    def __init__(
        self,
        check: AnyCheck,
        action: Action | GuardrailAction = _BLOCK,
        *,
        stage: str | None = None,
        scopes: Iterable[str] | None = None,
        tools: Iterable[Any] | None = None,
        on_error: Policy | None = None,
        on_degraded: Policy = "allow",
        enabled_for_evals: bool = True,
        tool_files: bool = False,
    ) -> None:
        if isinstance(check, BuiltInValidatorGuardrail):
            enabled_for_evals = enabled_for_evals and check.enabled_for_evals
            if check.selector and scopes is None and tools is None:
                scopes = check.selector.scopes
                tools = (check.selector.match_names or None) if "Tool" in scopes else None
        self.check = as_check(check)
        self.action = as_action(action)
        self.stages = self._stages(stage)
        self.tools = None if tools is None else _tool_keys(tools)
        self.scopes = self._scopes(scopes)
        self.on_error = on_error and one_of(on_error, _POLICIES, "on_error")
        self.on_degraded = one_of(on_degraded, _POLICIES, "on_degraded")
        self.enabled_for_evals = enabled_for_evals
        self.tool_files = tool_files
        self.client: Client | None = None

    def __repr__(self) -> str:
        where = f"scopes={self.scopes and sorted(self.scopes)}, tools={self.tools and sorted(self.tools)}"
        return f"Guard({self.check.name!r}, action={self.action.kind!r}, stages={self.stages}, {where})"

    @property
    def rewrites(self) -> bool:
        """Whether the action may change the data."""
        return self.action.kind not in ("block", "log")

    @property
    def buffers_output(self) -> bool:
        """Whether the data must be kept from everyone until this guard has run."""
        return self.action.kind != "log" or self.on_degraded == "raise" or self.on_error == "raise"

    def using(self, client: Client | None) -> Self:
        """A copy that asks this client instead of the default one."""
        bound = copy.copy(self)
        bound.client = client or self.client
        return bound

    def applies(self, scope: Scope, stage: Stage | None = None, tool: str | None = None) -> bool:
        """Whether the guard runs at this scope, and at this stage and for this tool where they are given."""
        return (
            (stage is None or stage in self.stages)
            and (self.scopes is None or scope in self.scopes)
            and (scope != "tool" or tool is None or self.covers(tool))
        )

    def covers(self, tool: str) -> bool:
        """Whether the guard names this tool, or names none."""
        return self.tools is None or tool_key(tool) in self.tools

    def fails_open_on(self, error: GuardrailError) -> bool:
        if self.on_error is None:
            return self.action.kind == "log" and error.kind in OUTAGE_KINDS
        return self.on_error == "allow"

    def _stages(self, stage: str | None) -> tuple[Stage, ...]:
        if stage is None:
            return self.check.stages
        named = one_of(stage, (*STAGES, "pre&post"), "stage")
        stages = tuple(each for each in STAGES if each in named)
        for each in stages:
            self.check.require(each)
        return stages

    def _scopes(self, scopes: Iterable[str] | None) -> frozenset[Scope] | None:
        if scopes is None and self.tools is None:
            return None
        named = frozenset(
            one_of(each, SCOPES, "a scope") for each in as_list("tool" if scopes is None else scopes)
        )
        if not named or self.tools == frozenset():
            raise ConfigError(
                f"guardrail {self.check.name!r} has empty scopes or tools, so it would never run"
            )
        if self.tools and "tool" not in named:
            raise ConfigError(f"guardrail {self.check.name!r} names tools, but its scopes leave out 'tool'")
        return named


def guards_of(guards: Iterable[Any], client: Client | None) -> tuple[Guard, ...]:
    """Guards bound to a client. A bare check blocks, and a list, such as a policy, is spread out."""
    flat = [each for item in guards for each in (item if isinstance(item, list | tuple) else [item])]
    return tuple((each if isinstance(each, Guard) else Guard(each)).using(client) for each in flat)


def tool_key(name: str) -> str:
    """A tool's name as UiPath's agents spell it to a model."""
    return re.sub(r"[^A-Za-z0-9_-]", "", "_".join(name.split()))[:64]


def _tool_keys(tools: Any) -> frozenset[str]:
    """Of a name, a tool or a function, or of several."""
    listed = [tools] if isinstance(tools, str) or hasattr(tools, "name") or callable(tools) else tools
    return frozenset(
        tool_key(getattr(each, "name", None) or getattr(each, "__name__", each)) for each in listed
    )
