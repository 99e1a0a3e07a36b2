"""Review three documents with no account: `python examples/document_reviewer/offline.py`."""

import subprocess
import sys
import tempfile
from pathlib import Path

from graph import make_graph
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from guardtrace import GuardrailViolation
from guardtrace.sandbox import Sandbox
from guardtrace.telemetry.capture import SpanCapture

DOCUMENTS = {
    "lease.txt": "Payment is due monthly. Termination takes three months' notice.",
    "offer.txt": "Payment of the salary of 91,000 is due monthly.",
    "supply.txt": "Payment is due on delivery.",
}
REFUSED = "supply.txt"

provider = TracerProvider()
trace.set_tracer_provider(provider)
capture = SpanCapture(provider)
graph = make_graph(read=lambda document: DOCUMENTS[document.full_name])

with Sandbox(phrases=["salary"]) as sandbox, sandbox.in_environment():
    for name, text in DOCUMENTS.items():
        file = sandbox.add_file(name, text, rejected=name == REFUSED)
        document = {"ID": file["id"], "FullName": name, "MimeType": file["mimeType"]}  # As a job gets it.
        with trace.get_tracer(__name__).start_as_current_span("review") as run:
            try:
                print(f"{name}: {graph.invoke({'request': 'Review this.', 'document': document})}")
            except GuardrailViolation as violation:
                print(f"{name}: blocked: {violation.title}")

trace_id = trace.format_trace_id(run.get_span_context().trace_id)
print(f"\nThe service refused {REFUSED}, so its run passed on the text alone.")
print(f"$ guardtrace explain {trace_id} --file traces.jsonl\n", flush=True)
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "traces.jsonl").write_bytes(capture.otlp_json())
    command = [sys.executable, "-m", "guardtrace", "explain", trace_id, "--file", "traces.jsonl"]
    subprocess.run(command, cwd=folder)  # It exits with 1, since a file went unjudged.
