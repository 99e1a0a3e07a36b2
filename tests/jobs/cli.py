"""Runs UiPath's real command line, each command in a process of its own.

The processes are forked from one that has done the imports, which take most of a short job's time.
"""

import gc
import json
import multiprocessing
import os
import shutil
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).parent / "project"
FORMS = list(json.loads((PROJECT / "langgraph.json").read_text())["graphs"])

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        "uipath._cli.cli_run",
        "uipath._cli.cli_init",
        "uipath_langchain.runtime",
        "uipath.functions",
        "openinference.instrumentation.langchain._tracer",
        "langchain.agents",
        "guardtrace.guards.escalation",
        "guardtrace.langgraph",
        "pytest",
    ]
)


def _main(folder, environment, arguments):
    from uipath._cli import cli

    gc.freeze()  # Or the first collection would copy all the memory that is shared.
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with open("console.txt", "w") as console:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(console.fileno(), stream.fileno())
    cli(arguments, prog_name="uipath")


def uipath(folder, *arguments, **variables):
    """The exit code, and what was printed."""
    assert os.environ["UIPATH_URL"].startswith("http://127.0.0.1:")
    environment = os.environ | {"UIPATH_TRACING_ENABLED": "false"} | variables
    process = _processes.Process(target=_main, args=(folder, environment, arguments))
    process.start()
    process.join(120)
    process.kill()
    process.join()
    return process.exitcode, (folder / "console.txt").read_text()


@dataclass
class Result:
    exit_code: int
    console: str
    output: dict
    report: dict
    """What Orchestrator would read. A local run writes none."""
    evaluations: list[dict]

    @property
    def answer(self):
        """The output of a run that succeeded, without the random ids of messages."""
        assert self.exit_code == 0, self.console
        assert self.report.get("status", "successful") == "successful"
        return _without_ids(self.output)


class Job:
    """A copy of the project, and one job in it.

    With `local`, there is no job key, as on a developer's machine. UiPath then streams the graph, and takes
    the output from its last update, not from its state.
    """

    def __init__(self, folder, form, action, *, shape="typed", local=False, **variables):
        self.folder = shutil.copytree(PROJECT, folder / uuid.uuid4().hex)
        self.form, self.shape = form, shape
        self.variables = {"ACTION": action, "SHAPE": shape, **variables}
        if not local:
            self.variables.setdefault("UIPATH_JOB_KEY", str(uuid.uuid4()))

    def ask(self, question, parts=(), **fields):
        """`parts` are further content parts of a chat message; `fields` are further fields of the input."""
        if self.shape == "typed" and not self.form.startswith("middleware"):
            return self._run(json.dumps({"question": question, **fields}))
        text = {"contentPartId": "text", "mimeType": "text/plain", "data": {"inline": question}}
        moment = "2026-01-01T00:00:00.000Z"
        message = {"messageId": "m1", "role": "user", "createdAt": moment, "updatedAt": moment}
        return self._run(json.dumps({"messages": [message | {"contentParts": [text, *parts]}], **fields}))

    def resume(self, *answer):
        return self._run(*map(json.dumps, answer), "--resume")

    @property
    def calls(self):
        """Each question that reached the agent's model, tool or function."""
        path = self.folder / "calls.txt"
        return path.read_text().splitlines() if path.exists() else []

    def _run(self, *arguments):
        output, report, trace = (
            self.folder / name for name in ("out.json", "__uipath/output.json", "t.jsonl")
        )
        for path in (output, report, trace):
            path.unlink(missing_ok=True)
        files = ("--output-file", str(output), "--trace-file", str(trace))
        code, console = uipath(self.folder, "run", self.form, *arguments, *files, **self.variables)
        spans = map(json.loads, trace.read_text().splitlines() if trace.exists() else [])
        evaluations = [span["attributes"] for span in spans if "guardrail.outcome" in span["attributes"]]
        return Result(code, console, _read(output), _read(report), evaluations)


def _read(path):
    return json.loads(path.read_text()) if path.exists() else {}


def _without_ids(value):
    if isinstance(value, dict):
        return {key: _without_ids(each) for key, each in value.items() if key != "id"}
    return [_without_ids(each) for each in value] if isinstance(value, list) else value


def typed(file):
    """A sandbox's file as a job's input spells it."""
    return {"ID": file["id"], "FullName": file["fileName"], "MimeType": file["mimeType"]}


def chat_part(file):
    """A sandbox's file as a chat message carries it."""
    data = {"uri": f"urn:uipath:cas:file:orchestrator:{file['id']}"}
    return {"contentPartId": file["id"], "mimeType": file["mimeType"], "name": file["fileName"], "data": data}
