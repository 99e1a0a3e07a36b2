"""Runs a guarded LangGraph graph against an embedded sandbox, and prints what on-call would see.

The report is read from the exported spans, so it shows what a trace really holds.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Final
from unittest.mock import patch

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, MessagesState, StateGraph
from rich.console import Console
from rich.rule import Rule

from guardtrace import Guard, GuardrailClient, GuardrailError, GuardrailViolation
from guardtrace.cli import terminal
from guardtrace.cli.demo.scenarios import FLAGGED_PHRASE, INCIDENTS, SCENARIOS, Incident, Scenario
from guardtrace.cli.oncall.explain import explain_trace
from guardtrace.cli.oncall.explain_view import print_explanation
from guardtrace.cli.oncall.files import Files
from guardtrace.cli.oncall.report import build_report
from guardtrace.cli.oncall.report_view import print_overview
from guardtrace.cli.window import Window
from guardtrace.langgraph import guardrail_node
from guardtrace.sandbox import Fault, Sandbox
from guardtrace.telemetry.capture import SpanCapture
from guardtrace.telemetry.export.providers import Telemetry
from guardtrace.telemetry.setup import build_providers

SERVICE: Final = "guardtrace-demo"
_IGNORED_VARIABLES: Final = (
    "UIPATH_",
    "LANGSMITH_",
    "LANGCHAIN_",
    "OTEL_TRACES_SAMPLER",
    "OTEL_SDK_DISABLED",
)


class State(MessagesState):
    job_attachments: list[dict[str, str]]


def run_demo(traces: Path | None) -> int:
    """Returns the exit code."""
    try:
        with _isolated():
            trace_ids, exported = _play_all()
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "traces.jsonl")
            for path in filter(None, (copy, traces)):
                path.write_bytes(exported + b"\n")
            _print_report(terminal.console(), trace_ids, Files([str(copy)]), traces)
    except GuardrailError as error:
        terminal.print_error(f"{error.message}.")
        return 2
    except OSError as error:
        terminal.print_error(str(error))
        return 2
    return 0


def _play_all() -> tuple[list[str], bytes]:
    """The trace id of each scenario, and every span as OTLP JSON."""
    with contextlib.ExitStack() as stack:
        telemetry = build_providers(SERVICE, otlp=True)
        stack.callback(telemetry.shutdown)
        capture = SpanCapture(telemetry.tracer_provider)
        sandbox = stack.enter_context(Sandbox(phrases=[FLAGGED_PHRASE]))
        stack.enter_context(sandbox.in_environment())
        with _client(sandbox, telemetry) as client:
            trace_ids = [_play(scenario, sandbox, client, telemetry) for scenario in SCENARIOS]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda incident: _stage(incident, telemetry), INCIDENTS))
        return trace_ids, capture.otlp_json()


def _play(scenario: Scenario, sandbox: Sandbox, client: GuardrailClient, telemetry: Telemetry) -> str:
    files = [sandbox.add_file(name, content) for name, content in scenario.files.items()]
    files += [sandbox.add_file(name, rejected=True) for name in scenario.refused]
    sandbox.clear_faults()
    if scenario.outage:
        sandbox.inject(Fault(status=503), times=None)
    with telemetry.tracer_provider.get_tracer(SERVICE).start_as_current_span("agent run") as run:
        _run(
            scenario.guard, client, {"messages": [HumanMessage("Summarise these.")], "job_attachments": files}
        )
    return f"{run.get_span_context().trace_id:032x}"


def _stage(incident: Incident, telemetry: Telemetry) -> None:
    """With a sandbox and a client of its own, so that its fault reaches no other."""
    with Sandbox() as sandbox, _client(sandbox, telemetry) as client:
        if incident.fault:
            sandbox.inject(incident.fault, times=None)
        for number, guard in enumerate(incident.runs, 1):
            _run(guard, client, {"messages": [HumanMessage(incident.text)]}, thread=f"case-{number}")


def _client(sandbox: Sandbox, telemetry: Telemetry) -> GuardrailClient:
    return GuardrailClient(
        sandbox.url,
        sandbox.token,
        tracer_provider=telemetry.tracer_provider,
        meter_provider=telemetry.meter_provider,
    )


def _run(guard: Guard, client: GuardrailClient, state: Any, thread: str | None = None) -> None:
    graph = StateGraph(State)
    graph.add_node("guardrail", guardrail_node(guard, client=client))
    graph.add_node("agent", lambda state: {"messages": [AIMessage("Here is the summary.")]})
    graph.add_edge(START, "guardrail")
    graph.add_edge("guardrail", "agent")
    with contextlib.suppress(GuardrailError, GuardrailViolation):
        graph.compile().invoke(state, {"configurable": {"thread_id": thread}})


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


def _print_report(out: Console, trace_ids: list[str], source: Files, saved: Path | None) -> None:
    spans = list(source.survey(Window(), None))
    out.print("A guarded LangGraph agent ran against a local stand-in for UiPath's guardrails service.")
    out.print("Under each heading is what on-call would see, read back from the exported spans.")
    for number, (scenario, trace_id) in enumerate(zip(SCENARIOS, trace_ids, strict=True), 1):
        _print_heading(out, f"{number}. {scenario.title}")
        print_explanation(out, explain_trace(trace_id, spans))
    _print_heading(out, "Then a bad night")
    out.print(terminal.plain(f"Over more runs, {'; '.join(each.title for each in INCIDENTS)}."))
    print_overview(out, build_report(source, Window()))
    hints = ["To look for the causes as on-call would, save the spans: guardtrace demo --traces traces.jsonl"]
    if saved:
        arguments = Files([str(saved)]).arguments
        hints = [
            f"Saved the spans. For one conversation: guardtrace explain --thread case-20 {arguments}",
            f"Next: guardtrace triage {arguments}",
        ]
    out.print()
    for hint in hints:
        out.print(terminal.plain(hint), soft_wrap=True)


def _print_heading(out: Console, title: str) -> None:
    out.print()
    out.print(Rule(terminal.plain(title, "bold"), align="left", style="dim"))
