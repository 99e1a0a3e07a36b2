"""Spans and Action Center tasks lead back to the job."""

import json
import uuid

import pytest
from typer.testing import CliRunner

from guardtrace.cli import app
from tests.jobs.cli import typed
from tests.jobs.servers import fake_services
from tests.support import BAD

IDS = {
    name: str(uuid.uuid4())
    for name in (
        "UIPATH_JOB_KEY",
        "UIPATH_TRACE_ID",
        "UIPATH_ORGANIZATION_ID",
        "UIPATH_TENANT_ID",
        "UIPATH_FOLDER_KEY",
        "UIPATH_PROCESS_UUID",
        "PROJECT_KEY",
    )
}
APP = {
    "deploymentTitle": "Review",
    "systemName": "review",
    "deploymentFolder": {"fullyQualifiedName": "Shared"},
    "actionSchema": {"key": "k", "inOuts": [], "inputs": [], "outputs": [], "outcomes": []},
}


@pytest.fixture
def task():
    """The one task of a loopback fake of Action Center. Change it to answer as a reviewer."""
    task = {"id": 1, "key": "key", "status": 1}

    def answer(path, posted):
        if posted:
            task["data"] = posted["data"]
        return {"deployed": [APP]} if "schemas" in path else task

    with fake_services(answer):
        yield task


def test_spans_carry_the_job_key_and_uipaths_trace_id(job, form):
    evaluations = job(form, "block", **IDS).ask("Hello.").evaluations
    found = {(each.get("uipath.job.key"), each.get("uipath.trace.id")) for each in evaluations}
    assert found == {(IDS["UIPATH_JOB_KEY"], IDS["UIPATH_TRACE_ID"])}


def test_explain_finds_a_blocked_job_in_uipaths_trace_file(job):
    running = job("compiled", "block", **IDS)
    assert running.ask(BAD).exit_code == 1
    command = ["explain", "--job", IDS["UIPATH_JOB_KEY"], "--file", str(running.folder / "t.jsonl")]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert (result.exit_code, "Judge" in result.stdout, BAD in result.stdout) == (1, True, False), (
        result.output
    )


@pytest.mark.parametrize("form", ["middleware", "model"])
def test_a_task_lists_the_flagged_file_and_links_the_trace(job, service, task, form):
    file, running = service.add_file("pay.csv", BAD), job(form, "task", UIPATH_PROCESS_VERSION="1.2.3", **IDS)
    paused = running.ask("Read this.", contract=typed(file))
    assert paused.report["status"] == "suspended", paused.console

    home = f"{service.url.removesuffix('/sandbox/default')}/{IDS['UIPATH_ORGANIZATION_ID']}/agents_"
    link = f"{home}/attachments/{IDS['UIPATH_TENANT_ID']}/{file['id']}?name=pay%2Ecsv"
    shown = json.loads(task["data"]["Inputs"])
    assert shown == {"Files": {"pay.csv": link}, "Input": "Read this."}
    place = "{UIPATH_FOLDER_KEY}/{UIPATH_PROCESS_UUID}/{PROJECT_KEY}/1.2.3/traces/{UIPATH_TRACE_ID}"
    assert task["data"]["AgentTrace"] == f"{home}/deployed/{place.format(**IDS)}"

    edited = json.dumps(shown | {"Input": "Skim this."})
    task.update(status=2, action="Approve", data={"ReviewedInputs": edited})
    assert "You said: Skim this." in json.dumps(running.resume().answer)
    assert running.calls == ["Skim this."]
