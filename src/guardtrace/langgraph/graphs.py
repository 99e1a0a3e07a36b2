"""Guards a whole graph: a step after its start, a step after all others, and a hold on its streams."""

import copy
import operator
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Final, TypedDict, cast

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.constants import START, TAG_HIDDEN
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph

from guardtrace.errors import ConfigError, is_graph_signal
from guardtrace.guard import Guard
from guardtrace.langgraph import quiet
from guardtrace.langgraph.files import INPUT_FILES_KEY, files_in
from guardtrace.langgraph.guarding import Guarding
from guardtrace.langgraph.messages import after_last
from guardtrace.langgraph.node import StepNode
from guardtrace.langgraph.state import check_state
from guardtrace.langgraph.task import CHECKPOINTER_KEY
from guardtrace.loops import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.verdict import Stage

Graph = CompiledStateGraph[Any, Any, Any, Any]
Builder = StateGraph[Any, Any, Any, Any]

_STEPS: Final[dict[Stage, str]] = {"pre": "guardrails_pre", "post": "guardrails_post"}
_RUN_KEY: Final = "__guardtrace_run"
_VIEW_OPTIONS: Final = ("stream_mode", "print_mode", "output_keys", "subgraphs", "debug", "version")


@dataclass(eq=False, repr=False)
class _Step(StepNode):
    guards: Sequence[Guard]
    stage: Stage
    fields: Sequence[str]
    original: Graph
    presenter: Graph | None
    name: str | None

    async def step(self, io: Awaiting, state: Any) -> Any:
        guarding = Guarding(self.guards, io)
        try:
            return (
                await check_state(guarding, "agent", self.stage, guarding.task.read(self.fields), True)
                or None
            )
        except Exception as error:
            if (
                self.presenter
                and not is_graph_signal(error)
                and (run := guarding.task.settings.get(_RUN_KEY))
            ):
                run.refused = True
            raise


class _Run:
    """One run of a graph whose output is held. If a guard refuses the output, it is never checkpointed."""

    refused = False

    def gated(self, saver: BaseCheckpointSaver[Any]) -> BaseCheckpointSaver[Any]:
        def put(config: RunnableConfig, *args: Any, **kwargs: Any) -> RunnableConfig:
            return config if self.refused else saver.put(config, *args, **kwargs)

        async def aput(config: RunnableConfig, *args: Any, **kwargs: Any) -> RunnableConfig:
            return config if self.refused else await saver.aput(config, *args, **kwargs)

        gated = copy.copy(saver)
        vars(gated).update(put=put, aput=aput)
        return gated


class GuardedGraph(Graph):
    """Every way to run a graph ends in `stream` or `astream`."""

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        graph, input, config, options = drive(self._prepare(BLOCKING, input, config, options))
        yield from graph.stream(input, config, **options)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        graph, input, config, options = await self._prepare(AWAITING, input, config, options)
        async for chunk in graph.astream(input, config, **options):
            yield chunk

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return drive(self._invoke(BLOCKING, input, config, options))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return await self._invoke(AWAITING, input, config, options)

    def get_graph(self, *args: Any, **kwargs: Any) -> Any:
        """Drawn as its author built it."""
        return self.step.original.get_graph(*args, **kwargs)

    @property
    def step(self) -> _Step:
        return cast(_Step, (self.nodes.get(_STEPS["post"]) or self.nodes[_STEPS["pre"]]).bound)

    async def _invoke(
        self, io: Awaiting, input: Any, config: RunnableConfig | None, options: dict[str, Any]
    ) -> Any:
        plain = options.keys().isdisjoint(_VIEW_OPTIONS)
        graph, input, config, options = await self._prepare(io, input, config, options)
        if plain and config and graph is self.step.presenter:
            output, interrupts = config["configurable"][_RUN_KEY]
            if interrupts is None and not quiet.is_heard(config):
                return output
        return await io.call(graph, "invoke", input, config, **options)

    async def _prepare(
        self, io: Awaiting, input: Any, config: RunnableConfig | None, options: dict[str, Any]
    ) -> tuple[Graph, Any, RunnableConfig | None, dict[str, Any]]:
        """What to run for the caller: the graph itself, or after a held run, a presenter of its output."""
        graph: Graph = object.__new__(CompiledStateGraph)
        graph.__dict__ = self.__dict__
        if files := files_in(input):
            config = merge_configs(ensure_config(config), {"configurable": {INPUT_FILES_KEY: files}})
        presenter = self.step.presenter
        if presenter is None:
            return graph, input, config, options
        config = ensure_config(config)
        shown: dict[str, Any] = {name: options.pop(name) for name in _VIEW_OPTIONS if name in options}
        output, interrupts = await self._run_held(io, graph, input, config, options)
        history = output.get("messages")
        before = {"messages": history[: after_last(history)]} if isinstance(history, list) else {}
        settings = {**config["configurable"], _RUN_KEY: (output, interrupts)}
        listeners = quiet.only(config.get("callbacks"), streaming=True)
        return presenter, before, {**config, "callbacks": listeners, "configurable": settings}, shown

    async def _run_held(
        self, io: Awaiting, graph: Graph, input: Any, config: RunnableConfig, options: dict[str, Any]
    ) -> tuple[dict[str, Any], tuple[Any, ...] | None]:
        config, run = quiet.muted(config), _Run()
        settings = config["configurable"]
        settings[_RUN_KEY] = run
        saver = settings.get(CHECKPOINTER_KEY, self.checkpointer)
        if isinstance(saver, BaseCheckpointSaver) and self.checkpointer is not False:
            settings[CHECKPOINTER_KEY] = run.gated(saver)
            options["durability"] = options.get("durability") or "exit"
        try:
            with quiet.inheriting(config):
                chunks = await io.call(
                    graph, "invoke", input, config, stream_mode=["updates", "values"], **options
                )
        except ParentCommand as handoff:  # It leaves the graph without reaching the last step.
            update = handoff.args[0].update
            if isinstance(update, dict) and await check_state(
                Guarding(self.step.guards, io), "agent", "post", update, True
            ):
                raise ConfigError("an action cannot rewrite a hand-off to the parent graph") from None
            raise
        pauses = [
            chunk["__interrupt__"] for mode, chunk in chunks if mode == "updates" and "__interrupt__" in chunk
        ]
        if pauses:  # The state of a paused run has not been checked.
            return {}, tuple(interrupt for pause in pauses for interrupt in pause)
        return dict(next((chunk for mode, chunk in reversed(chunks) if mode == "values"), {})), None


def guard_graph(graph: Graph, guards: Sequence[Guard]) -> Graph:
    if isinstance(graph, GuardedGraph):
        settings = {name: getattr(graph, name) for name in ("checkpointer", "store", "cache", "config")}
        return guard_graph(graph.step.original.copy(settings), [*guards, *graph.step.guards])
    if isinstance(graph.output_channels, str):
        raise ConfigError("a guarded graph needs a state with named fields")
    guarded = GuardedGraph.__new__(GuardedGraph)
    vars(guarded).update(
        vars(graph), channels=dict(graph.channels), schema_to_mapper=dict(graph.schema_to_mapper)
    )
    guarded.nodes = {name: node.copy({"writers": list(node.writers)}) for name, node in graph.nodes.items()}
    sources = list(guarded.nodes)
    if _attach(guarded, graph, guards, "pre", list(graph.builder.schemas[graph.builder.input_schema])):
        # The start's first writer stores the input; the others are its edges, which now leave from our step.
        start = guarded.nodes[START]
        guarded.nodes[_STEPS["pre"]].writers.extend(start.writers[1:])
        del start.writers[1:]
        guarded.attach_edge(START, _STEPS["pre"])
    if _attach(guarded, graph, guards, "post", graph.output_channels):
        for source in sources:  # From every node, since a run may enter at any of them.
            guarded.attach_edge(source, _STEPS["post"])
    return guarded.validate()


def guard_builder(builder: Builder, guard: Callable[[Graph], Graph]) -> Builder:
    """A copy of the builder whose `compile` gives a guarded graph."""
    base = type(builder)

    def compile(self: Builder, *args: Any, **kwargs: Any) -> Graph:
        return guard(base.compile(self, *args, **kwargs))

    copied: Builder = object.__new__(type(base.__name__, (base,), {"compile": compile}))
    vars(copied).update(_fresh(vars(builder)))
    return copied


def _fresh(value: Any) -> Any:
    """A copy of nested dicts and sets, so that nodes added to one builder do not show in the other."""
    if not isinstance(value, dict | set):
        return value
    copied = value.copy()
    if isinstance(copied, dict):
        copied.update({key: _fresh(item) for key, item in copied.items()})
    return copied


def _attach(
    guarded: Graph, original: Graph, guards: Sequence[Guard], stage: Stage, fields: Sequence[str]
) -> bool:
    applying = [guard for guard in guards if guard.applies("agent", stage)]
    if not applying:
        return False
    name, holds = _STEPS[stage], any(guard.holds for guard in applying)
    if name in guarded.nodes:
        raise ConfigError(f"a guarded graph cannot have a node of its own named {name!r}")
    step = _Step(
        guards, stage, fields, original, _presenter(original) if holds and stage == "post" else None, name
    )
    scratch: Builder = StateGraph(original.builder.state_schema)
    scratch.add_node(name, step, defer=stage == "post")
    guarded.attach_node(name, scratch.nodes[name])
    guarded.nodes[name].mapper = None  # The step reads the channels itself.
    if not any(guard.rewrites for guard in applying):
        guarded.nodes[name].tags = [TAG_HIDDEN]
    return True


def _presenter(original: Graph) -> Graph:
    """A graph of one step that returns a finished run's output, so that each stream mode keeps its form."""

    class Present(StepNode):
        async def step(self, io: Awaiting, state: Any) -> Any:
            output, interrupts = ensure_config()["configurable"][_RUN_KEY]
            if interrupts is not None:
                raise GraphInterrupt(interrupts)
            history = state.get("messages")  # The turn's messages alone are new.
            return {**output, "messages": output["messages"][len(history) :]} if history else output

    fields = {
        name: Annotated[list[Any], operator.add] if name == "messages" else Any
        for name in original.output_channels
    }
    builder: Builder = StateGraph(cast(Any, TypedDict)("Output", fields))
    builder.add_node(_STEPS["post"], Present()).add_edge(START, _STEPS["post"])
    presenter = builder.compile(checkpointer=False, name=original.name)
    presenter.stream_mode = original.stream_mode
    presenter._output_mapper = original._output_mapper
    return presenter
