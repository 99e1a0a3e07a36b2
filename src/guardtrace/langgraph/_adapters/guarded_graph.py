"""Runs a guarded graph, holding back its streams and checkpoint where a post guard needs that."""

import copy
import operator
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Annotated, Any, Final, Self, TypedDict, cast

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.constants import START
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Send, StateSnapshot

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace._core.payload import fields_of
from guardtrace.errors import ConfigError
from guardtrace.guards.guard import Guard
from guardtrace.langgraph._adapters.steps import HELD_RUN_KEY, STEP_NAMES, Builder, Graph, HeldRun, Step
from guardtrace.langgraph._compat import quiet
from guardtrace.langgraph._compat.task import CHECKPOINTER_KEY, Task
from guardtrace.langgraph._content.messages import after_last
from guardtrace.langgraph._content.state import check_state
from guardtrace.langgraph._guarding import Guarding
from guardtrace.langgraph.node import StepNode

_OUTCOME_KEY: Final = "__guardtrace_outcome"
_VIEW_OPTIONS: Final = ("stream_mode", "print_mode", "output_keys", "subgraphs", "debug", "version")


class GuardedGraph(Graph):
    """Every way to run a graph ends in one of the first four methods."""

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        with _HandOff() as leaving:
            graph, input, config, options = drive(self._prepare(BLOCKING, input, config, options))
            yield from graph.stream(input, config, **options)
        drive(leaving.check(self.step.guards, BLOCKING))

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        with _HandOff() as leaving:
            graph, input, config, options = await self._prepare(AWAITING, input, config, options)
            async for chunk in graph.astream(input, config, **options):
                yield chunk
        await leaving.check(self.step.guards, AWAITING)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return drive(self._invoke(BLOCKING, input, config, options))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return await self._invoke(AWAITING, input, config, options)

    def get_state(self, *args: Any, **kwargs: Any) -> StateSnapshot:
        return _without_waiting_step(super().get_state(*args, **kwargs))

    async def aget_state(self, *args: Any, **kwargs: Any) -> StateSnapshot:
        return _without_waiting_step(await super().aget_state(*args, **kwargs))

    def get_graph(self, *args: Any, **kwargs: Any) -> Any:
        """Drawn as its author built it."""
        return self.step.original.get_graph(*args, **kwargs)

    @property
    def step(self) -> Step:
        return cast(Step, (self.nodes.get(STEP_NAMES["post"]) or self.nodes[STEP_NAMES["pre"]]).bound)

    async def _invoke(
        self, io: Awaiting, input: Any, config: RunnableConfig | None, options: dict[str, Any]
    ) -> Any:
        plain = options.keys().isdisjoint(_VIEW_OPTIONS)
        with _HandOff() as leaving:
            graph, input, config, options = await self._prepare(io, input, config, options)
            if plain and config and graph is self.step.presenter:
                output, interrupts = config["configurable"][_OUTCOME_KEY]
                if (
                    not interrupts
                    and not quiet.is_heard(config)
                    and (interrupts is None or Task().id is None)
                ):
                    return output
            return await io.call(graph, "invoke", input, config, **options)
        return await leaving.check(self.step.guards, io)

    async def _prepare(
        self, io: Awaiting, input: Any, config: RunnableConfig | None, options: dict[str, Any]
    ) -> tuple[Graph, Any, RunnableConfig | None, dict[str, Any]]:
        """What to run for the caller: the graph itself, or after a held run, a presenter of its output."""
        graph: Graph = object.__new__(CompiledStateGraph)
        graph.__dict__ = self.__dict__
        presenter = self.step.presenter
        if presenter is None:
            return graph, input, config, options
        config = ensure_config(config)
        shown: dict[str, Any] = {name: options.pop(name) for name in _VIEW_OPTIONS if name in options}
        output, interrupts = await self._run_held(io, graph, input, config, options)
        history = output.get("messages")
        before = {"messages": history[: after_last(history)]} if isinstance(history, list) else {}
        settings = {**config["configurable"], _OUTCOME_KEY: (output, interrupts)}
        listeners = quiet.only(config.get("callbacks"), streaming=True)
        return presenter, before, {**config, "callbacks": listeners, "configurable": settings}, shown

    async def _run_held(
        self, io: Awaiting, graph: Graph, input: Any, config: RunnableConfig, options: dict[str, Any]
    ) -> tuple[dict[str, Any], tuple[Any, ...] | None]:
        """The checked output; or, if the run paused, nothing of its state and its interrupts."""
        config, run = quiet.muted(config), HeldRun(self.step.guards)
        settings = config["configurable"]
        settings[HELD_RUN_KEY] = run
        saver = settings.get(CHECKPOINTER_KEY, self.checkpointer)
        if isinstance(saver, BaseCheckpointSaver) and self.checkpointer is not False:
            if input is not None and not isinstance(input, Command):  # A resumed run must not stay paused.
                settings[CHECKPOINTER_KEY] = _gated(saver, run)
            options["durability"] = options.get("durability") or "exit"
        with quiet.inheriting(config):
            chunks = await io.call(
                graph, "invoke", input, config, stream_mode=["updates", "values"], **options
            )
        updates = [chunk for mode, chunk in chunks if mode == "updates"]
        if pauses := [update["__interrupt__"] for update in updates if "__interrupt__" in update]:
            return {}, tuple(interrupt for pause in pauses for interrupt in pause)
        return dict(next((chunk for mode, chunk in reversed(chunks) if mode == "values"), {})), None


class _HandOff:
    """Catches a command to the parent graph, which leaves without reaching the last step."""

    caught: ParentCommand | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        self.caught = error if isinstance(error, ParentCommand) else None
        return self.caught is not None

    async def check(self, guards: Sequence[Guard], io: Awaiting) -> None:
        """Check what it carries, then let it go on. Outside the block, so that no error is chained to it."""
        if self.caught is None:
            return
        command = self.caught.args[0]
        targets = command.goto if isinstance(command.goto, list | tuple) else [command.goto]
        guarding = Guarding(guards, io)
        for carried in (command.update, *(target.arg for target in targets if isinstance(target, Send))):
            fields = fields_of(carried) or {"value": carried}
            if carried and await check_state(guarding, "agent", "post", fields, every_field=True):
                raise ConfigError("an action cannot rewrite a hand-off to the parent graph")
        raise self.caught


def make_presenter(original: Graph) -> Graph:
    """A graph of one step that returns a finished run's output, so that each stream mode keeps its form."""
    fields = {
        name: Annotated[list[Any], operator.add] if name == "messages" else Any
        for name in original.output_channels
    }
    builder: Builder = StateGraph(cast(Any, TypedDict)("Output", fields))
    builder.add_node(STEP_NAMES["post"], _Present()).add_edge(START, STEP_NAMES["post"])
    presenter = builder.compile(checkpointer=False, name=original.name)
    presenter.stream_mode = original.stream_mode
    presenter._output_mapper = original._output_mapper
    return presenter


class _Present(StepNode):
    async def step(self, io: Awaiting, state: Any) -> Any:
        output, interrupts = Task().settings[_OUTCOME_KEY]
        if interrupts is not None:
            raise GraphInterrupt(interrupts)
        history = state.get("messages")  # The turn's messages alone are new.
        return {**output, "messages": output["messages"][len(history) :]} if history else output


def _gated(saver: BaseCheckpointSaver[Any], run: HeldRun) -> BaseCheckpointSaver[Any]:
    """A checkpointer that stores no checkpoint once the run is blocked."""

    def put(config: RunnableConfig, *args: Any, **kwargs: Any) -> RunnableConfig:
        return config if run.blocked else saver.put(config, *args, **kwargs)

    async def aput(config: RunnableConfig, *args: Any, **kwargs: Any) -> RunnableConfig:
        return config if run.blocked else await saver.aput(config, *args, **kwargs)

    gated = copy.copy(saver)
    vars(gated).update(put=put, aput=aput)
    return gated


def _without_waiting_step(snapshot: StateSnapshot) -> StateSnapshot:
    """LangGraph lists the last step as next throughout a run."""
    others = tuple(name for name in snapshot.next if name != STEP_NAMES["post"])
    return snapshot._replace(next=others or snapshot.next)
