"""Runs a guarded LangGraph graph against an embedded sandbox, and prints what on-call would see.

The report is read from the exported spans, so it shows what a trace really holds.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final
from unittest.mock import patch

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, MessagesState, StateGraph
from opentelemetry.trace import Tracer
from rich.console import Console
from rich.rule import Rule

from guardtrace import Guard, GuardrailClient, GuardrailError, GuardrailViolation, llm_judge
from guardtrace.cli import terminal
from guardtrace.cli.oncall.explain import explain_trace
from guardtrace.cli.oncall.explain_view import print_explanation
from guardtrace.cli.oncall.files import Files
from guardtrace.cli.oncall.reader import Reader
from guardtrace.langgraph import guardrail_node
from guardtrace.sandbox import Fault, Sandbox
from guardtrace.telemetry.capture import SpanCapture
from guardtrace.telemetry.setup import build_providers

SERVICE: Final = "guardtrace-demo"
_HARMLESS: Final = "The office closes at six."
_SENSITIVE: Final = "Ann Lee, salary 91000"
_IGNORED_VARIABLES: Final = (
    "UIPATH_",
    "LANGSMITH_",
    "LANGCHAIN_",
    "OTEL_TRACES_SAMPLER",
    "OTEL_SDK_DISABLED",
)


@dataclass(frozen=True)
class Scenario:
    title: str
    files: Mapping[str, str] = field(default_factory=dict)
    """Contents by name."""
    refused: tuple[str, ...] = ()
    """The names of more files, which the service refuses."""
    applies_to: str = "Both"
    outage: bool = False


SCENARIOS: Final = (
    Scenario("A clean run", {"handbook.txt": _HARMLESS}),
    Scenario("A violation inside an attached file", {"handbook.txt": _HARMLESS, "payroll.csv": _SENSITIVE}),
    Scenario("A guardrail for prompts only", {"payroll.csv": _SENSITIVE}, applies_to="Prompts"),
    Scenario("A file name of 300 characters", {"m" * 296 + ".txt": _HARMLESS}),
    Scenario("Seven files, where a request takes five", {f"week-{week}.txt": _HARMLESS for week in range(7)}),
    Scenario("The only file is refused", refused=("contract.txt",)),
    Scenario("One file of three is refused", {"q1.txt": _HARMLESS, "q2.txt": _HARMLESS}, refused=("q3.txt",)),
    Scenario("The service is down", {"handbook.txt": _HARMLESS}, outage=True),
)


class State(MessagesState):
    job_attachments: list[dict[str, str]]


def run_demo(traces: Path | None) -> int:
    """Returns the exit code."""
    try:
        with _isolated():
            trace_ids, exported = _play_all()
        if traces:
            traces.write_bytes(exported + b"\n")
    except GuardrailError as error:
        terminal.print_error(f"{error.message}.")
        return 2
    except OSError as error:
        terminal.print_error(str(error))
        return 2
    _print_report(terminal.console(), trace_ids, exported, traces)
    return 0


def _play_all() -> tuple[list[str], bytes]:
    """The trace id of each scenario, and every span as OTLP JSON."""
    with contextlib.ExitStack() as stack:
        telemetry = build_providers(SERVICE, otlp=True)
        stack.callback(telemetry.shutdown)
        capture = SpanCapture(telemetry.tracer_provider)
        sandbox = stack.enter_context(Sandbox(phrases=["salary"]))
        stack.enter_context(sandbox.in_environment())
        client = GuardrailClient(
            tracer_provider=telemetry.tracer_provider,
            meter_provider=telemetry.meter_provider,
        )
        stack.enter_context(client)
        tracer = telemetry.tracer_provider.get_tracer(SERVICE)
        return [_play(scenario, sandbox, client, tracer) for scenario in SCENARIOS], capture.otlp_json()


def _play(scenario: Scenario, sandbox: Sandbox, client: GuardrailClient, tracer: Tracer) -> str:
    files = [sandbox.add_file(name, content) for name, content in scenario.files.items()]
    files += [sandbox.add_file(name, rejected=True) for name in scenario.refused]
    sandbox.clear_faults()
    if scenario.outage:
        sandbox.inject(Fault(status=503), times=None)
    graph = _graph(scenario.applies_to, client)
    with (
        tracer.start_as_current_span("agent run") as run,
        contextlib.suppress(GuardrailError, GuardrailViolation),
    ):
        graph.invoke({"messages": [HumanMessage("Summarise these.")], "job_attachments": files})
    return f"{run.get_span_context().trace_id:032x}"


def _graph(applies_to: str, client: GuardrailClient) -> Any:
    judge = llm_judge("No salary data.", model="gpt-4o-2024-08-06", name="HR policy", applies_to=applies_to)
    graph = StateGraph(State)
    graph.add_node("guardrail", guardrail_node(Guard(judge), client=client))
    graph.add_node("agent", lambda state: {"messages": [AIMessage("Here is the summary.")]})
    graph.add_edge(START, "guardrail")
    graph.add_edge("guardrail", "agent")
    return graph.compile()


@contextlib.contextmanager
def _isolated() -> Iterator[None]:
    """Talk only to the sandbox and to OTLP endpoints that are named, and record every span."""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(_IGNORED_VARIABLES)
    }
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    for signal in ("TRACES", "METRICS", "LOGS"):
        variables = (f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
        if disabled or not any(map(environment.get, variables)):
            environment[f"OTEL_{signal}_EXPORTER"] = "none"
    with terminal.without_warnings(), patch.dict(os.environ, environment, clear=True):
        yield


def _print_report(out: Console, trace_ids: list[str], exported: bytes, traces: Path | None) -> None:
    spans = list(Reader(iter([exported.decode()])).spans())
    out.print("A guarded LangGraph agent ran against a local stand-in for UiPath's guardrails service.")
    out.print("Under each heading is what on-call would see, read back from the exported spans.")
    for number, (scenario, trace_id) in enumerate(zip(SCENARIOS, trace_ids, strict=True), 1):
        out.print()
        out.print(Rule(terminal.plain(f"{number}. {scenario.title}", "bold"), align="left", style="dim"))
        print_explanation(out, explain_trace(trace_id, spans))
    hint = "To search these spans as on-call would, save them: guardtrace demo --traces traces.jsonl"
    if traces:
        hint = f"Saved the spans. Next: guardtrace fallbacks {Files([str(traces)]).arguments}"
    out.print()
    out.print(terminal.plain(hint), soft_wrap=True)
