"""Reviews a contract for missing clauses. A guard judges the request and the file first."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel
from uipath.platform import UiPath
from uipath.platform.attachments import Attachment

from guardtrace import BlockAction
from guardtrace.langgraph import llm_judge_guardrail

CLAUSES = ("payment", "termination", "liability")


class Input(BaseModel):
    request: str
    document: Attachment


class Output(BaseModel):
    missing_clauses: list[str] = []


class State(Input, Output):
    pass


def download(document: Attachment) -> str:
    """The text of a file in Orchestrator."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "document")
        UiPath().attachments.download(key=document.id, destination_path=str(path))
        return path.read_text(encoding="utf-8")


@llm_judge_guardrail(
    "Do not reveal what an employee is paid.",
    model="gpt-4o-2024-08-06",
    name="No pay data",
    stage="pre",
    action=BlockAction("Pay data found", "Remove the pay data and send the document again."),
)
def make_graph(read: Callable[[Attachment], str] = download) -> CompiledStateGraph[Any, Any, Any, Any]:
    def review(state: State) -> dict[str, list[str]]:
        text = read(state.document).lower()
        return {"missing_clauses": [clause for clause in CLAUSES if clause not in text]}

    builder = StateGraph(State, input_schema=Input, output_schema=Output)
    return builder.add_node(review).add_edge(START, "review").compile()
