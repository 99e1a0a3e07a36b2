"""A guard: a check, what to do about a violation, and where it applies."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, Literal, Protocol, Self, get_args

from uipath.platform.guardrails import BuiltInValidatorGuardrail, GuardrailAction

from guardtrace._core.evaluation import Environment
from guardtrace._core.payload import digest
from guardtrace._core.words import SCOPES, STAGES, as_list, one_of
from guardtrace._uipath.wire import execution_source
from guardtrace.checks.validators import AnyCheck, as_check
from guardtrace.errors import OUTAGE_KINDS, ConfigError, GuardrailError
from guardtrace.guards.actions import Action, BlockAction, as_action
from guardtrace.guards.masking import MaskAction
from guardtrace.guards.memory import RunMemory
from guardtrace.guards.tool_names import tool_key, tool_keys
from guardtrace.telemetry.facts import Mode, SkipReason
from guardtrace.telemetry.recorder import logger
from guardtrace.verdict import Scope, Stage

Policy = Literal["raise", "allow"]
OnDegraded = Literal["withhold", "allow", "raise"]
Streaming = Literal["whole", "windows"]
_MODES: Final[tuple[Mode, ...]] = get_args(Mode)
_POLICIES: Final[tuple[Policy, ...]] = ("raise", "allow")
_WORK_IN_WINDOWS: Final = ("block", "log", "refuse", "mask")
_BLOCK: Final = BlockAction()


class Client(Protocol):
    environment: Environment


class Guard:
    """A check, what to do about a violation, and where. It means the same in every form.

    Args:
        check: What to ask, such as `llm_judge(...)`.
        action: What to do about a violation. By default, block.
        stage: `pre` or `post`. By default, every stage that the check serves.
        scopes: Any of `agent`, `llm` and `tool`. By default, wherever the guard is put.
        tools: Tools or their names. Naming any means tool scope.
        on_error: `allow` goes on unchecked when there is no verdict. By default only a guard that
            logs does so, and only in an outage.
        on_degraded: What becomes of a file that the check could not read. `withhold` replaces one that is
            embedded in a message by a short note, `allow` lets it go on, and `raise` makes it an error.
            By default `withhold`, or `allow` for a guard that only logs.
        enabled_for_evals: False skips the guard in UiPath's evaluation runs.
        tool_files: At tool scope, send those of the run's files that the call mentions by id.
        stream: `whole` holds an answer back until it has passed. `windows` streams it while it is judged.
        holdback: With `windows`, how many of the judged characters are kept back.
        run_in_parallel: Run the pre check beside the model's call, whose provider then sees the prompt.
        mode: `enforce`, `shadow` (judge in the background and only record), `off`, or a function that
            returns one of these. It is asked at each guarded call, and if it fails, the guard enforces.
        sample: The share of threads, or else of runs, that are checked.
        timeout: Seconds for one evaluation, in place of the client's.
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
        on_degraded: OnDegraded | None = None,
        enabled_for_evals: bool = True,
        tool_files: bool = False,
        stream: Streaming = "whole",
        holdback: int = 50,
        run_in_parallel: bool = False,
        mode: Mode | Callable[[], str] = "enforce",
        sample: float = 1.0,
        timeout: float | None = None,
    ) -> None:
        if isinstance(check, BuiltInValidatorGuardrail):
            enabled_for_evals = enabled_for_evals and check.enabled_for_evals
            if check.selector and scopes is None and tools is None:
                scopes = check.selector.scopes
                tools = (check.selector.match_names or None) if "Tool" in scopes else None
        self.check = as_check(check)
        self.action = as_action(action)
        self.tools = None if tools is None else tool_keys(tools)
        self.scopes = self._scopes(scopes)
        self.stages = self._stages(stage)
        self.on_error = on_error and one_of(on_error, _POLICIES, "on_error")
        self.on_degraded = one_of(
            on_degraded or ("allow" if self.action.kind == "log" else "withhold"),
            get_args(OnDegraded),
            "on_degraded",
        )
        self.enabled_for_evals = enabled_for_evals
        self.tool_files = tool_files
        self.windows = one_of(stream, get_args(Streaming), "stream") == "windows"
        self.holdback = holdback
        self.run_in_parallel = run_in_parallel
        self.mode = mode if callable(mode) else one_of(mode, _MODES, "mode")
        self.sample = sample
        self.timeout = timeout
        self.skip: SkipReason | None = None
        """Why the guard sits out the present call. See `now`."""
        self.client: Client | None = None
        self.origin = object()
        """Shared by the copies that `changed` and `now` make of this guard."""
        if problem := self._problem():
            raise ConfigError(f"guardrail {self.check.name!r}: {problem}")

    def __repr__(self) -> str:
        where = f"scopes={self.scopes and sorted(self.scopes)}, tools={self.tools and sorted(self.tools)}"
        return f"Guard({self.check.name!r}, action={self.action.kind!r}, stages={self.stages}, {where})"

    @property
    def rewrites(self) -> bool:
        """Whether the action may change the data."""
        return self.action.kind not in ("block", "log", "refuse")

    @property
    def mask(self) -> MaskAction | None:
        """The action, if it is a mask that can fire."""
        return self.action if isinstance(self.action, MaskAction) and self.enforces else None

    @property
    def restores(self) -> bool:
        """Whether its mask gives values back to anyone."""
        return self.restores_answers or bool(self.mask and self.mask.restore_in_tools)

    @property
    def restores_answers(self) -> bool:
        return self.mask is not None and self.mask.restore_in_answer != "none"

    @property
    def enforces(self) -> bool:
        """Whether the action can fire. For a `mode` that is a function, whether it ever might."""
        return self.skip is None and self.mode not in ("shadow", "off")

    @property
    def must_pass_first(self) -> bool:
        """Whether the data must be kept from everyone until this guard has run."""
        stops = self.action.kind != "log" or self.on_degraded != "allow" or self.on_error == "raise"
        return stops and self.enforces

    @property
    def overlaps_model(self) -> bool:
        """Whether its pre check runs beside the model's call. A local check still runs first."""
        return self.run_in_parallel and self.check.remote

    @property
    def key(self) -> bytes:
        """What this guard's receipts are tied to."""
        strictness = "raise" if self.on_degraded == "raise" else "allow"  # Stored threads hold these words.
        return _key(self.check.identity, self.check.name, self.action.identity, strictness)

    def now(self, run: RunMemory) -> Self:
        """The guard as it stands for one call: with its mode settled, and `skip` set if it sits it out."""
        mode = self._ask_mode() if callable(self.mode) else self.mode
        skip: SkipReason | None = None
        if mode == "off":
            skip = "off"
        elif self.sample < 1 and run.draw >= self.sample:
            skip = "sampled_out"
        elif not self.enabled_for_evals and execution_source() == "eval":
            skip = "evaluation_run"
        return self if mode is self.mode and skip is None else self.changed(mode=mode, skip=skip)

    def changed(self, **attributes: Any) -> Self:
        """A copy with these attributes."""
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def using(self, client: Client | None) -> Self:
        """A copy that asks this client instead of the default one."""
        return self.changed(client=client or self.client, origin=object())

    def environment(self, default: Environment) -> Environment:
        """That of the guard's own client, if it has one."""
        return self.client.environment if self.client else default

    def applies(self, scope: Scope, stage: Stage | None = None, tool: str | None = None) -> bool:
        """Whether the guard runs at this scope, and at this stage and for this tool where they are given."""
        if stage == "post" and scope != "tool" and self.check.detects_injection:
            return False
        return (
            (stage is None or stage in self.stages)
            and (self.scopes is None or scope in self.scopes)
            and (scope != "tool" or tool is None or self.covers(tool))
        )

    def stands_in_for(self, other: "Guard", scope: Scope, stage: Stage, tool: str | None = None) -> bool:
        """Whether this guard, as it stands for a call, does all that the other would do here."""
        if self.origin is other.origin:
            return True
        is_as_strict = (
            self.enforces and not (self.windows or self.run_in_parallel) and self.on_error == other.on_error
        )
        compared = ("key", "client", "tool_files", "on_degraded")
        is_the_same = all(getattr(self, name) == getattr(other, name) for name in compared)
        return is_as_strict and is_the_same and self.applies(scope, stage, tool)

    def restores_in(self, tool: str) -> bool:
        return self.mask is not None and tool_key(tool) in self.mask.restore_in_tools

    def for_results(self) -> Self:
        """A copy that applies to every tool's result, and nowhere else."""
        return self.changed(scopes=frozenset({"tool"}), stages=("post",), tools=None)

    def covers(self, tool: str) -> bool:
        """Whether the guard names this tool, or names none."""
        return self.tools is None or tool_key(tool) in self.tools

    def require_no_model(self, form: str) -> None:
        """Refuse the options that need a model's call, in a form that has none."""
        if self.windows or self.run_in_parallel:
            option = "stream='windows'" if self.windows else "run_in_parallel"
            raise ConfigError(
                f"guardrail {self.check.name!r}: {option} works in middleware and on a decorated model, "
                f"at agent or LLM scope; not {form}"
            )

    def fails_open_on(self, error: GuardrailError) -> bool:
        """Whether the data goes on unchecked after this error."""
        if self.on_error is None:
            return self.action.kind == "log" and error.kind in OUTAGE_KINDS
        return self.on_error == "allow"

    def _ask_mode(self) -> Mode:
        assert callable(self.mode)
        try:
            return one_of(self.mode(), _MODES, "mode")
        except Exception as error:
            logger.error("Guardrail %r enforces: its mode raised %s.", self.check.name, type(error).__name__)
        return "enforce"

    def _problem(self) -> str | None:
        if type(self.holdback) is not int or self.holdback < 0:
            return "holdback must be a number of characters, zero or more"
        if not (isinstance(self.sample, int | float) and 0 <= self.sample <= 1):
            return "sample must be a number from 0 to 1"
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            return "timeout must be a number of seconds above zero"
        if inspect.iscoroutinefunction(self.mode):
            return "mode must be a word or a plain function, not an async one"
        if self.windows and ("post" not in self.stages or self.check.detects_injection):
            return "stream='windows' is for answers, and this guard has no post stage"
        takes_back = self.action.kind not in _WORK_IN_WINDOWS or getattr(self.action, "retries", 0) > 0
        if self.windows and takes_back:
            return "stream='windows' cannot take text back, so it cannot filter, rewrite, escalate or retry"
        if self.run_in_parallel and "pre" not in self.stages:
            return "run_in_parallel is for prompts, and this guard has no pre stage"
        if self.run_in_parallel and self.rewrites:
            return "with run_in_parallel the model already has the prompt, so it cannot rewrite or escalate"
        return None

    def _stages(self, stage: str | None) -> tuple[Stage, ...]:
        # A tool's result is input to the model, so at tool scope a check for injection serves post too.
        reads_results = self.check.detects_injection and "tool" in (self.scopes or ())
        if stage is None:
            may_be_on_a_tool = self.scopes is None and self.check.detects_injection
            return STAGES if reads_results or may_be_on_a_tool else self.check.stages
        named = one_of(stage, (*STAGES, "pre&post"), "stage")
        stages = tuple(each for each in STAGES if each in named)
        for each in () if reads_results else stages:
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


@functools.lru_cache(maxsize=1024)
def _key(*parts: str) -> bytes:
    return bytes.fromhex(digest(*parts))[:12]


def guards_of(guards: Iterable[Any], client: Client | None) -> tuple[Guard, ...]:
    """Guards bound to a client. A bare check blocks, and a list, such as a policy, is spread out."""
    flat = [each for item in guards for each in (item if isinstance(item, list | tuple) else [item])]
    return tuple((each if isinstance(each, Guard) else Guard(each)).using(client) for each in flat)


def agent_guards(guards: Iterable[Any], client: Client | None) -> tuple[Guard, ...]:
    """As `guards_of`, for a whole agent. There a guard without `scopes` is at LLM scope."""
    bound = guards_of(guards, client)
    for guard in bound:
        guard.scopes = guard.scopes or frozenset({"llm"})
        if guard.scopes == {"tool"}:
            guard.require_no_model("at tool scope")
    require_one_way_to_stream(bound)
    return bound


def require_one_way_to_stream(guards: Sequence[Guard]) -> None:
    """Refuse windows beside a guard that may change the same answer, other than by masking it."""
    windows = next((guard for guard in guards if guard.windows), None)
    for guard in guards if windows else ():
        changes_answers = guard.applies("llm", "post") or guard.applies("agent", "post")
        if changes_answers and guard.action.kind not in _WORK_IN_WINDOWS and guard.enforces:
            raise ConfigError(
                f"guardrail {guard.check.name!r} may change an answer, which another guard streams in "
                "windows; give it stage='pre', or stream the answer whole"
            )
