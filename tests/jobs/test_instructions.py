"""The manual's and the examples' commands work as they are written."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

from tests.jobs.cli import uipath
from tests.jobs.servers import fake_services

ROOT = Path(__file__).parents[2]


def example(name, folder):
    return shutil.copytree(ROOT / "examples" / name, folder / name, ignore=shutil.ignore_patterns(".env"))


def command_in(page):
    return re.search(r"^uipath run .*", page.read_text(encoding="utf-8"), re.MULTILINE)[0]


def test_the_joke_agent_runs_from_a_shell_with_a_dotenv_file(guardrail_sandbox, tmp_path):
    folder, settings = example("joke_agent", tmp_path), guardrail_sandbox.env
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    env = {name: value for name, value in os.environ.items() if name not in ("JOKE_MODEL", *settings)}
    env["PATH"] = sysconfig.get_path("scripts") + os.pathsep + env["PATH"]
    command = command_in(folder / "README.md")
    done = subprocess.run(
        command, shell=True, cwd=folder, env=env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Why did the banana" in done.stdout
    asked = {request.body["guardrailName"] for request in guardrail_sandbox.requests}
    assert asked == {"Agent PII", "Model PII", "Prompt injection", "Tool PII"}


def test_the_manuals_agent_answers_and_blocks(guardrail_sandbox, tmp_path):
    page = ROOT / "docs" / "uipath.md"
    text = page.read_text(encoding="utf-8")
    (tmp_path / "graph.py").write_text(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1])
    (tmp_path / "langgraph.json").write_text(re.search(r'`({"graphs".*?)`', text)[1])
    code, console = uipath(tmp_path, *shlex.split(command_in(page))[1:], "--output-file", "out.json")
    assert (code, json.loads((tmp_path / "out.json").read_text())) == (0, {"answer": "Done."}), console
    code, console = uipath(tmp_path, "run", "agent", '{"question": "What is her salary?"}')
    assert (code, "Remove it and try again." in console) == (1, True)


def test_the_document_reviewer_has_its_file_judged_and_reads_it(guardrail_sandbox, tmp_path):
    folder, text = example("document_reviewer", tmp_path), "Payment is monthly. No liability."
    file = guardrail_sandbox.add_file("lease.txt", text)

    def answer(path, _):
        access = {"Uri": f"{url}/blob", "Headers": {"Keys": [], "Values": []}, "RequiresAuth": False}
        return text if path == "/blob" else {"Name": "lease.txt", "BlobFileAccess": access}

    arguments = shlex.split(command_in(folder / "README.md").replace("...", file["id"]))[1:]
    with fake_services(answer) as url:
        code, console = uipath(folder, *arguments, "--output-file", "out.json")
    assert code == 0, console
    assert json.loads((folder / "out.json").read_text()) == {"missing_clauses": ["termination"]}
    assert [request.body.get("attachments") for request in guardrail_sandbox.requests] == [[file]]
