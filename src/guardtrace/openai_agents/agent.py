"""Makes a guarded copy of an agent, and of each agent that it can reach."""

import copy
from collections.abc import Iterable
from typing import Any, Final, TypeVar

import agents
from agents import Agent, FunctionTool, Handoff, RunContextWrapper, Tool

from guardtrace.client import GuardrailClient
from guardtrace.conversation.model_call import require_named_tools
from guardtrace.conversation.session import Reviewer, require_usable_store
from guardtrace.conversation.store import Store
from guardtrace.errors import ConfigError
from guardtrace.guards.guard import Guard, agent_guards
from guardtrace.openai_agents import _undocumented
from guardtrace.openai_agents._model import GuardedModel
from guardtrace.openai_agents._runs import Runs, Thread
from guardtrace.openai_agents._tools import GuardedBehavior, guarded_tool

AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])
_OTHER_LOCAL_TOOLS: Final = (
    agents.ApplyPatchTool,
    agents.ComputerTool,
    agents.CustomTool,
    agents.LocalShellTool,
    agents.ShellTool,
)


def guard_agent(
    agent: AnyAgent,
    *guards: Guard | Iterable[Guard],
    client: GuardrailClient | None = None,
    thread: Thread = None,
    store: Store | None = None,
    reviewer: Reviewer | None = None,
) -> AnyAgent:
    """Return a guarded copy of an agent, with its tools, hand-offs and agents as tools.

    A block raises `GuardrailViolation` out of the runner. A refusal is the final output, or at tool scope the
    tool's result. One copy can serve any number of runs at once.

    Args:
        agent: It is left unchanged.
        *guards: Guards, or lists of them such as a policy. A guard with no `scopes` is at LLM scope.
        client: The client to ask, in place of the default one.
        thread: The conversation's id, or a function from a run's `RunContextWrapper` to it. Runs with the
            same id share placeholders and approvals, so an agent that serves several users needs a function.
        store: Keeps receipts, placeholders and approvals beyond this process. It needs `thread`.
        reviewer: For `EscalateAction`: a function, plain or async, from a review's question to its answer.
    """
    if not isinstance(agent, Agent):
        raise ConfigError(f"guard_agent takes an agents.Agent, not {type(agent).__name__}")
    listed = agent_guards(guards, client)
    require_usable_store(listed, thread, store)
    _undocumented.require_private_names()
    copies = _Copies(Runs(listed, client, thread, store, reviewer))
    guarded: AnyAgent = copies.of(agent)
    copies.require_named_tools()
    return guarded


class _Copies:
    """The guarded copies of some agents, which may refer to each other in cycles."""

    def __init__(self, runs: Runs, earlier: "_Copies | None" = None) -> None:
        self.runs = runs
        self._by_original: dict[int, tuple[Agent[Any], Any]] = dict(earlier._by_original) if earlier else {}
        self._tool_names: set[str] = earlier._tool_names if earlier else set()
        self._unlisted: set[str] = earlier._unlisted if earlier else set()
        """The names of the agents whose tools are not all known yet."""

    def of(self, agent: Agent[Any]) -> Any:
        if self.runs in getattr(agent, "guarded_by", ()):
            return agent
        if id(agent) not in self._by_original:
            guarded: Any = object.__new__(self._guarded_class(type(agent)))
            vars(guarded).update(vars(agent))
            self._by_original[id(agent)] = agent, guarded
            if agent.mcp_servers:
                self._unlisted.add(agent.name)
            guarded.tools = self._tools(agent.tools)
            guarded.handoffs = list(agent.handoffs)
            self._attach(guarded)
        return self._by_original[id(agent)][1]

    def require_named_tools(self) -> None:
        if not self._unlisted:
            require_named_tools(self.runs.guards, [*self._tool_names])

    def _attach(self, agent: Agent[Any]) -> None:
        """Guard what is not guarded yet. A clone, or code that assigns to the agent, may have added to it."""
        runs, model, behavior = self.runs, agent.model, agent.tool_use_behavior
        if not (isinstance(model, GuardedModel) and model.is_guarded_by(runs)):
            agent.model = GuardedModel(runs, model)
        if callable(behavior) and not (
            isinstance(behavior, GuardedBehavior) and behavior.is_guarded_by(runs)
        ):
            agent.tool_use_behavior = GuardedBehavior(runs, behavior)
        if any(runs not in getattr(each, "guarded_by", ()) for each in agent.handoffs):
            agent.handoffs = [self._handoff(each) for each in agent.handoffs]

    def _handoff(self, handoff: Agent[Any] | Handoff[Any, Any]) -> Any:
        if not isinstance(handoff, Handoff):
            return self.of(handoff)
        if self.runs in (guarded_by := getattr(handoff, "guarded_by", ())):
            return handoff

        async def invoke(context: RunContextWrapper[Any], arguments: str) -> Any:
            return _Copies(self.runs, self).of(await handoff.on_invoke_handoff(context, arguments))

        guarded = copy.copy(handoff)
        vars(guarded).update(on_invoke_handoff=invoke, guarded_by=(*guarded_by, self.runs))
        if not _undocumented.retarget(guarded, self.of):
            self._unlisted.add(handoff.agent_name)
        return guarded

    def _tools(self, tools: list[Tool]) -> list[Tool]:
        for tool in (each for each in tools if not isinstance(each, FunctionTool)):
            for guard in (each for each in self.runs.guards if each.applies("tool", None, tool.name)):
                if guard.tools or isinstance(tool, _OTHER_LOCAL_TOOLS):
                    raise ConfigError(
                        f"guardrail {guard.check.name!r} cannot guard {tool.name!r}, "
                        "which is no function tool; name only function tools in `tools`, "
                        "and guard the model's reply at LLM scope"
                    )
        self._tool_names.update(tool.name for tool in tools if isinstance(tool, FunctionTool))
        return [
            guarded_tool(self.runs, each, self.of) if isinstance(each, FunctionTool) else each
            for each in tools
        ]

    def _prepare_step(self, agent: Agent[Any], tools: list[Tool]) -> list[Tool]:
        """Agents that appear only now are copied for this step alone, so that none of them is kept."""
        copies = _Copies(self.runs, self)
        copies._attach(agent)
        tools = copies._tools(tools)
        self._unlisted.discard(agent.name)
        self.require_named_tools()
        return tools

    def _guarded_class(self, base: Any) -> Any:
        """A subclass, so that a clone of the guarded agent is guarded too."""
        runs, prepare_step = self.runs, self._prepare_step

        class Guarded(base):  # type: ignore[misc]
            guarded_by = (*getattr(base, "guarded_by", ()), runs)

            async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
                tools = prepare_step(self, await super().get_all_tools(run_context))
                run = runs.enter(run_context, self)
                run.config = _undocumented.runners_argument("run_config")
                run.has_sdk_session = _undocumented.runners_argument("session") is not None
                return tools

            async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> Any:
                _require_own_model(runs)
                return await super().get_system_prompt(run_context)

        Guarded.__name__ = Guarded.__qualname__ = base.__name__
        return Guarded


def _require_own_model(runs: Runs) -> None:
    if (run := runs.current()) is None or run.config is None:
        raise ConfigError(
            "a guarded agent must be run by `Runner`; if it is, this openai-agents release is not supported"
        )
    if run.config.model is not None:
        raise ConfigError(
            "RunConfig(model=...) would replace the guarded model; run guarded.clone(model=...) instead"
        )
