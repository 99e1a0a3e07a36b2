"""The same small agent, model, tool or function: unguarded, under guardtrace, under uipath-langchain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from uipath.platform.guardrails import GuardrailScope
from uipath_langchain import guardrails as uipath
from uipath_langchain.agent.guardrails.guardrail_nodes import create_agent_init_guardrail_node
from uipath_langchain.agent.guardrails.types import ExecutionStage
from uipath_langchain.agent.react.types import AgentGuardrailsGraphState

from benchmarks import clients, inputs
from benchmarks.clients import JUDGE, MODEL, RULE
from benchmarks.contender import Blocked, Contender, awaiting
from benchmarks.inputs import Case
from benchmarks.service import FORBIDDEN
from guardtrace import Guard, llm_judge
from guardtrace.langgraph import (
    GuardrailMiddleware,
    deterministic_guardrail,
    guardrail_node,
    llm_judge_guardrail,
)

ANSWER = inputs.text(2001)
"""Unlike any prompt, since a run asks about one text only once."""


@dataclass(frozen=True)
class Flavour:
    """One library's way to put the same blocking guard in each place."""

    decorator: Callable[[Any], Any]
    rules: Callable[[Any], Any]
    middleware: Callable[[int, str | None], Sequence[Any]]
    """That many guards at LLM scope, at one stage or at both."""
    node: Callable[[], Any] | None
    """Goes on to the node `work`, or to `stop`."""
    requests: int = 1
    """For one guard at one stage."""


def _forbidden(arguments: dict[str, Any]) -> bool:
    return FORBIDDEN in arguments["note"]


def _our_middleware(count: int, stage: str | None) -> Sequence[Any]:
    guards = [Guard(llm_judge(RULE, model=MODEL, name=f"HR {at}"), stage=stage) for at in range(count)]
    return [GuardrailMiddleware(*guards)]


def _uipath_middleware(count: int, stage: str | None) -> Sequence[Any]:
    when = uipath.GuardrailExecutionStage(stage or "pre&post")
    return [
        hook
        for at in range(count)
        for hook in uipath.UiPathLLMAsJudgeMiddleware(
            [GuardrailScope.LLM], uipath.BlockAction(), RULE, MODEL, stage=when, name=f"HR {at}"
        )
    ]


class _EmptyHooks(AgentMiddleware):
    """The hooks that guardtrace's middleware has around a model's call, doing nothing."""

    async def abefore_agent(self, state: Any, runtime: Any) -> None:
        pass

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        return await handler(request)

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        pass


UNGUARDED = Flavour(lambda same: same, lambda same: same, lambda *_: [], None, requests=0)
EMPTY_HOOKS = replace(UNGUARDED, middleware=lambda *_: [_EmptyHooks()])
GUARDTRACE = Flavour(
    llm_judge_guardrail(RULE, model=MODEL),
    deterministic_guardrail([_forbidden]),
    _our_middleware,
    lambda: guardrail_node(Guard(JUDGE), on_pass="work", on_violation="stop"),
)
UIPATH = Flavour(
    lambda target: uipath.guardrail(
        target, validator=uipath.LLMAsJudgeValidator(RULE, MODEL), action=uipath.BlockAction()
    ),
    uipath.guardrail(
        validator=uipath.CustomValidator(_forbidden),
        action=uipath.BlockAction(),
        stage=uipath.GuardrailExecutionStage.PRE,
    ),
    _uipath_middleware,
    lambda: create_agent_init_guardrail_node(JUDGE.definition, ExecutionStage.PRE_EXECUTION, "work", "stop")[
        1
    ],
)


class Model(BaseChatModel):
    """Answers at once, and never needs a thread."""

    @property
    def _llm_type(self) -> str:
        return "constant"

    def _generate(self, *_: Any, **__: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=AIMessage(ANSWER))])

    async def _agenerate(self, *_: Any, **__: Any) -> ChatResult:
        return self._generate()


def node_in_graph(flavour: Flavour, case: Case) -> Contender:
    async def work(state: AgentGuardrailsGraphState) -> None:
        pass

    async def stop(state: AgentGuardrailsGraphState) -> None:
        raise Blocked

    builder = StateGraph(AgentGuardrailsGraphState).add_node(work).add_node(stop)
    if flavour.node:
        builder.add_node("guard", flavour.node())
    graph, state = (
        builder.add_edge(START, "guard" if flavour.node else "work").compile(),
        clients.state_of(case),
    )
    return Contender(
        awaiting(partial(graph.ainvoke, state)), flavour.requests, flavour.requests * len(case.files)
    )


def middleware(flavour: Flavour, case: Case, guards: int = 1, stage: str | None = None) -> Contender:
    agent = create_agent(Model(), middleware=flavour.middleware(guards, stage))
    requests = flavour.requests * guards * (1 if stage else 2)
    return Contender(awaiting(partial(agent.ainvoke, {"messages": case.messages()})), requests)


def model(flavour: Flavour, case: Case, *, sync: bool = False) -> Contender:
    return _invoking(flavour.decorator(Model()), case.messages(), flavour, sync)


def graph(flavour: Flavour, case: Case, *, sync: bool = False) -> Contender:
    def answer(state: MessagesState) -> dict[str, Any]:
        return {"messages": [AIMessage(ANSWER)]}

    async def aanswer(state: MessagesState) -> dict[str, Any]:
        return answer(state)

    builder = StateGraph(MessagesState).add_node("answer", answer if sync else aanswer)
    guarded = flavour.decorator(builder.add_edge(START, "answer").compile())
    return _invoking(guarded, {"messages": case.messages()}, flavour, sync)


def a_tool(flavour: Flavour, case: Case, *, sync: bool = False) -> Contender:
    """The tool itself is sync either way: uipath-langchain does not guard an async one."""
    return _invoking(flavour.decorator(tool(_file)), {"note": case.data}, flavour, sync)


def function(flavour: Flavour, case: Case, *, sync: bool = False) -> Contender:
    return Contender(partial(flavour.decorator(_file if sync else _afile), case.data), 2 * flavour.requests)


def local_rule(flavour: Flavour, case: Case) -> Contender:
    return Contender(partial(flavour.rules(_file), case.data), requests=0)


def _invoking(target: Runnable[Any, Any], given: Any, flavour: Flavour, sync: bool) -> Contender:
    call = partial(target.invoke, given) if sync else awaiting(partial(target.ainvoke, given))
    return Contender(call, 2 * flavour.requests)


def _file(note: Any) -> str:
    """File a note."""
    return ANSWER


async def _afile(note: Any) -> str:
    return ANSWER
