"""Guards a whole graph by giving a copy of it a step after its start and a step after all others."""

from collections.abc import Callable, Sequence
from typing import Any

from langgraph.channels import BinaryOperatorAggregate
from langgraph.constants import START, TAG_HIDDEN
from langgraph.graph import StateGraph

from guardtrace.errors import ConfigError
from guardtrace.guards.guard import Guard
from guardtrace.langgraph._graph.guarded_graph import GuardedGraph, make_presenter
from guardtrace.langgraph._graph.steps import (
    SEEN_REPLIES,
    STEP_NAMES,
    Builder,
    EntryWriter,
    Graph,
    Step,
    UnlessRefused,
)
from guardtrace.verdict import Stage


def guard_graph(graph: Graph, guards: Sequence[Guard]) -> Graph:
    if isinstance(graph.output_channels, str):
        raise ConfigError("a guarded graph needs a state with named fields")
    guarded = GuardedGraph.__new__(GuardedGraph)
    # Unlike LastValue, this lets parallel nodes write to it in one step.
    seen_replies: BinaryOperatorAggregate[Any] = BinaryOperatorAggregate(Any, lambda _, latest: latest)
    channels = {**graph.channels, SEEN_REPLIES: seen_replies}
    vars(guarded).update(vars(graph), channels=channels, schema_to_mapper=dict(graph.schema_to_mapper))
    guarded.nodes = {name: node.copy({"writers": list(node.writers)}) for name, node in graph.nodes.items()}
    start = guarded.nodes[START]
    if _attach(guarded, graph, guards, "pre", list(graph.builder.schemas[graph.builder.input_schema])):
        # The start's first writer stores the input; the others are its edges, which now leave from our step.
        may_refuse = any(guard.action.kind == "refuse" for guard in guards)
        edges = [UnlessRefused(edge) if may_refuse else edge for edge in start.writers[1:]]
        guarded.nodes[STEP_NAMES["pre"]].writers.extend(edges)
        del start.writers[1:]
        guarded.attach_edge(START, STEP_NAMES["pre"])
    if _attach(guarded, graph, guards, "post", graph.output_channels):
        start.writers.insert(0, EntryWriter(guards))
        for source in graph.nodes:  # From every node, since a run may enter at any of them.
            guarded.attach_edge(source, STEP_NAMES["post"])
    # UiPath's runtime, for one, compiles a graph's builder again with a checkpointer of its own.
    guarded.builder = guard_builder(graph.builder, lambda again: guard_graph(again, guards))
    return guarded.validate()


def guard_builder(builder: Builder, guard: Callable[[Graph], Graph]) -> Builder:
    """A copy of the builder whose `compile` gives a guarded graph."""
    base = type(builder)

    def compile(self: Builder, *args: Any, **kwargs: Any) -> Graph:
        return guard(_copy_as(base, self).compile(*args, **kwargs))

    return _copy_as(type(base.__name__, (base,), {"compile": compile}), builder)


def _copy_as(kind: type[Builder], builder: Builder) -> Builder:
    copied = object.__new__(kind)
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
    applying = [guard for guard in guards if guard.applies("agent", stage) or guard.restores_answers]
    if not applying:
        return False
    name = STEP_NAMES[stage]
    if name in guarded.nodes:
        raise ConfigError(f"a guarded graph cannot have a node of its own named {name!r}")
    holds = stage == "post" and any(guard.must_pass_first for guard in applying)
    step = Step(guards, stage, fields, original, make_presenter(original) if holds else None, name)
    scratch: Builder = StateGraph(original.builder.state_schema)
    scratch.add_node(name, step, defer=stage == "post")
    guarded.attach_node(name, scratch.nodes[name])
    guarded.nodes[name].mapper = None  # The step reads the channels itself.
    if not any(guard.rewrites or guard.action.kind == "refuse" for guard in applying if guard.enforces):
        guarded.nodes[name].tags = [TAG_HIDDEN]
    return True
