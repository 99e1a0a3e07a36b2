"""Runs a guarded graph, holding back its streams and checkpoint where a post guard needs that."""

import contextlib
import operator
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterator, Sequence
from typing import Annotated, Any, Final, Self, TypedDict, cast

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.constants import START
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Send, StateSnapshot

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace._core.payload import fields_of
from guardtrace.conversation.iterators import as_async, blocking
from guardtrace.errors import ConfigError, GuardrailViolation, under_uipath
from guardtrace.guards.guard import Guard
from guardtrace.langgraph._ambient import with_present_attachments
from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._compat.task import Task, key_of
from guardtrace.langgraph._context import RESTORING_GRAPH_KEY, GraphContext
from guardtrace.langgraph._graph.commands import check_command
from guardtrace.langgraph._graph.draft import Draft
from guardtrace.langgraph._graph.steps import (
    HELD_RUN_KEY,
    STEP_NAMES,
    Builder,
    Graph,
    HeldRun,
    Step,
    for_resumed_run,
)
from guardtrace.langgraph._jobs import is_middleware_step
from guardtrace.langgraph._messages import MESSAGES, as_messages
from guardtrace.langgraph._restoring import OutputRestorer
from guardtrace.langgraph._run import GraphRun
from guardtrace.langgraph._runnables import with_retry
from guardtrace.langgraph._state import StateCheck
from guardtrace.langgraph._step_node import StepNode
from guardtrace.telemetry.recorder import logger

_OUTCOME_KEY: Final = "__guardtrace_outcome"
_VIEW_OPTIONS: Final = ("stream_mode", "print_mode", "output_keys", "subgraphs", "debug", "version")


class GuardedGraph(Graph):
    """Every way to run a graph ends in one of the first four methods."""

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        return blocking(with_present_attachments(self._stream(BLOCKING, input, config, options)))

    def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        return with_present_attachments(self._stream(AWAITING, input, config, options))

    def astream_events(self, *args: Any, **options: Any) -> Any:
        made = super().astream_events(*args, **options)
        return with_present_attachments(made) if isinstance(made, AsyncGenerator) else made

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return drive(self._invoke(BLOCKING, input, config, options))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return await self._invoke(AWAITING, input, config, options)

    def get_state(self, *args: Any, **kwargs: Any) -> StateSnapshot:
        return _without_waiting_step(super().get_state(*args, **kwargs))

    async def aget_state(self, *args: Any, **kwargs: Any) -> StateSnapshot:
        return _without_waiting_step(await super().aget_state(*args, **kwargs))

    def with_retry(self, **options: Any) -> Runnable[Any, Any]:
        return with_retry(self, **options)

    def get_graph(self, *args: Any, **kwargs: Any) -> Any:
        """Drawn as its author built it."""
        return self.step.original.get_graph(*args, **kwargs)

    @property
    def step(self) -> Step:
        return cast(Step, (self.nodes.get(STEP_NAMES["post"]) or self.nodes[STEP_NAMES["pre"]]).bound)

    def unguarded(self) -> tuple[Graph, Sequence[Guard]]:
        """The graph as it was before its guards, with the settings that it has since been given."""
        settings = {name: getattr(self, name) for name in ("checkpointer", "store", "cache", "config")}
        return self.step.original.copy(settings), self.step.guards

    async def _stream(
        self, io: Awaiting, input: Any, config: RunnableConfig | None, options: dict[str, Any]
    ) -> AsyncGenerator[Any, None]:
        with _HandOff() as leaving:
            graph, input, config, options = await self._prepare(io, input, config, options)
            stream = graph.astream if io is AWAITING else graph.stream
            async with contextlib.aclosing(as_async(stream(input, config, **options))) as chunks:
                async for chunk in chunks:
                    yield chunk
        await leaving.check(self.step.guards, io)

    async def _invoke(
        self, io: Awaiting, input: Any, config: RunnableConfig | None, options: dict[str, Any]
    ) -> Any:
        plain = options.keys().isdisjoint(_VIEW_OPTIONS)
        with _HandOff() as leaving:
            graph, input, config, options = await self._prepare(io, input, config, options)
            if plain and config and graph is self.step.presenter:
                output, interrupts, _ = config["configurable"][_OUTCOME_KEY]
                has_nothing_to_raise = interrupts is None or (not interrupts and Task().id is None)
                if has_nothing_to_raise and not listeners.is_heard(config):
                    return output
            return await io.call(graph, "invoke", input, config, **options)
        return await leaving.check(self.step.guards, io)

    async def _prepare(
        self, io: Awaiting, input: Any, config: RunnableConfig | None, options: dict[str, Any]
    ) -> tuple[Graph, Any, RunnableConfig | None, dict[str, Any]]:
        """What to run for the caller: the graph itself, or after a held run, a presenter of its output."""
        graph: Graph = object.__new__(CompiledStateGraph)
        graph.__dict__ = self.__dict__
        if isinstance(input, Command | None) and STEP_NAMES["post"] in self.nodes:
            graph.__dict__ = {**self.__dict__, "nodes": for_resumed_run(self.nodes)}
        if isinstance(input, Command):
            input = await check_command(self.step.guards, io, graph, input, config)
        presenter = self.step.presenter
        if presenter is None or not self._holds(config):
            return graph, input, config, options
        config = ensure_config(config)
        shown: dict[str, Any] = {name: options.pop(name) for name in _VIEW_OPTIONS if name in options}
        modes = shown.get("stream_mode") or graph.stream_mode
        # A provider is asked for a stream just when it would be without the guards.
        options["stream_mode"] = ["updates", "values", *["messages"] * ("messages" in modes)]
        output, interrupts, last = await self._run_held(io, graph, input, config, options)
        before = {}
        if isinstance(history := output.get("messages"), list):
            before["messages"] = history[: MESSAGES.after_last(as_messages(history), "user")]
        settings = {**config["configurable"], _OUTCOME_KEY: (output, interrupts, last)}
        hearing = listeners.only_listeners(config.get("callbacks"))
        return presenter, before, {**config, "callbacks": hearing, "configurable": settings}, shown

    def _holds(self, config: RunnableConfig | None) -> bool:
        """Whether some guard is in force now. One that a function turns on later still checks the output."""
        guards = [
            guard for guard in self.step.guards if guard.applies("agent", "post") or guard.restores_answers
        ]
        run = GraphRun.of(Task(ensure_config(config))).run_memory
        return any(
            (guard.now(run) if run.thread else guard.changed(sample=1).now(run)).must_pass_first
            for guard in guards
        )

    async def _run_held(
        self, io: Awaiting, graph: Graph, input: Any, config: RunnableConfig, options: dict[str, Any]
    ) -> tuple[dict[str, Any], tuple[Any, ...] | None, dict[str, Any]]:
        """The checked output, and the last update; or, if the run paused, nothing but its interrupts."""
        config, run = listeners.muted_config(config), HeldRun(self.step.guards)
        settings = config["configurable"]
        settings[HELD_RUN_KEY] = run
        if any(guard.restores_answers for guard in run.guards):
            settings.setdefault(RESTORING_GRAPH_KEY, run.guards)
        key = key_of(settings, BaseCheckpointSaver)
        saver: Any = settings[key] if key else self.checkpointer
        draft = None
        has_saver = isinstance(saver, BaseCheckpointSaver) and self.checkpointer is not False
        if has_saver and "thread_id" in settings and (options.get("durability") or "exit") == "exit":
            options["durability"], draft = "exit", Draft(saver)
            settings.update({key: draft} if key else {})
            graph = graph if key else _with_checkpointer(graph, draft)
        is_nested, resumes = Task(config).loop is not None, isinstance(input, Command | None)
        last = await draft.restore(io, config) if draft and resumes and not is_nested else {}
        try:
            with listeners.inheriting(config):
                chunks = await io.call(graph, "invoke", input, config, **options)
        except BaseException as error:
            # A block must end a pause, and remove inherited replies, which would fail every later turn too.
            blocked_at = error.stage if isinstance(error, GuardrailViolation) else None
            must_store = resumes or (run.inherits_replies and blocked_at == "post")
            if draft and (must_store or not run.blocked):
                # An enclosing graph decides for itself what it shows.
                settled = is_nested or (must_store and blocked_at is not None)
                await _store(draft.commit(io) if settled else draft.set_aside(io, config))
            raise
        updates = [chunk for mode, chunk in chunks if mode == "updates"]
        pauses = [update["__interrupt__"] for update in updates if "__interrupt__" in update]
        for name, update in (item for each in updates for item in each.items()):
            if name not in (STEP_NAMES["post"], "__interrupt__") and not is_middleware_step(name):
                last = update if isinstance(update, dict) else {}
        if draft:
            if pauses and under_uipath():
                draft.note_last_update(config, last)
            await draft.commit(io)
        if pauses:
            return {}, tuple(interrupt for pause in pauses for interrupt in pause), {}
        output = dict(next((chunk for mode, chunk in reversed(chunks) if mode == "values"), {}))
        last = run.check.applied_to(last) if run.check else last
        if run.restorer:
            output, last = map(OutputRestorer(run.restorer).restored, (output, last))
        return output, None, last


def _with_checkpointer(graph: Graph, saver: Draft) -> Graph:
    """Unlike `copy`, this does not validate the graph again."""
    changed: Graph = object.__new__(type(graph))
    vars(changed).update(vars(graph), checkpointer=saver)
    return changed


async def _store(storing: Awaitable[None]) -> None:
    try:
        await storing
    except Exception as error:  # The run's own error is what the caller must get.
        logger.error("A failed run was not stored: its checkpointer raised %s.", type(error).__name__)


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
        for carried in (command.update, *(target.arg for target in targets if isinstance(target, Send))):
            fields = fields_of(carried) or {"value": carried}
            async with GraphContext(guards, io) as context:
                check = StateCheck(context, fields)
                if carried:
                    await check.run("agent", "post", every_field=True)
            if check.update():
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
    # So that the output is given the class that the original gives it.
    builder.output_schema = original.builder.output_schema
    builder.schemas[builder.output_schema] = dict(builder.channels)
    presenter = builder.compile(checkpointer=False, name=original.name)
    presenter.stream_mode = original.stream_mode
    return presenter


class _Present(StepNode):
    async def step(self, io: Awaiting, state: Any) -> Any:
        output, interrupts, last = (task := Task()).settings[_OUTCOME_KEY]
        if interrupts is not None:
            raise GraphInterrupt(interrupts)
        if last and task.feeds_a_job:
            task.show(last)
        history = state.get("messages")  # The turn's messages alone are new.
        return {**output, "messages": output["messages"][len(history) :]} if history else output


def _without_waiting_step(snapshot: StateSnapshot) -> StateSnapshot:
    """LangGraph lists the last step as next throughout a run."""
    others = tuple(name for name in snapshot.next if name != STEP_NAMES["post"])
    return snapshot._replace(next=others or snapshot.next)
