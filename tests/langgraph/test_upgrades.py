"""When LangChain or LangGraph changes a private name, a guard fails loudly or still holds."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langgraph.checkpoint.serde import _msgpack

import guardtrace.langgraph
from guardtrace import GuardrailViolation
from guardtrace.langgraph import guardrail
from guardtrace.langgraph._compat import PRIVATE_NAMES
from tests.langgraph.agents import Scripted
from tests.support import BAD, judge

CHANGES = [
    "none:none",
    *(f"renamed:{name}" for name in PRIVATE_NAMES),
    *(f"empty:{name}" for name in ("input", "config", "channels")),
]
HARMLESS = {
    "none:none",
    "renamed:nodes",  # A fixed system prompt is judged too.
    "renamed:http_response",  # The garbage collector closes the connection.
}
FOREIGN = ("langchain", "langgraph")
DOCUMENTED_HOOKS = {"_stream", "_astream", "_generate", "_replace", "_getframe"}


@pytest.fixture(scope="module")
def outcomes(pytestconfig):
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    command = [sys.executable, "-m", "tests.langgraph.upgrades", *CHANGES]
    done = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("change", CHANGES)
def test_a_guard_holds_or_says_that_it_cannot(outcomes, change):
    found = outcomes[change]
    assert set(found.values()) <= {"held", "refused"}, found
    assert ("refused" not in found.values()) == (change in HARMLESS)


def test_a_model_that_no_longer_calls_its_hook_is_still_judged(monkeypatch):
    def generate(self, prompts, *args, **kwargs):
        return LLMResult(generations=[[ChatGeneration(message=AIMessage(BAD))]])

    monkeypatch.setattr(BaseChatModel, "generate", generate)
    with pytest.raises(GuardrailViolation):
        guardrail(judge())(Scripted()).invoke("hi")


def test_no_other_module_uses_a_private_name():
    source, found = Path(guardtrace.__file__).parent, []
    for path in source.rglob("*.py"):
        for node in (
            ast.walk(ast.parse(path.read_text(encoding="utf-8"))) if "_compat" not in path.parts else ()
        ):
            if isinstance(node, ast.ImportFrom) and node.module.startswith(FOREIGN):
                names = [*node.module.split("."), *(alias.name for alias in node.names)]
            elif isinstance(node, ast.Attribute) and "langgraph" in path.parts:
                is_own = isinstance(node.value, ast.Name) and node.value.id in ("self", "journal")
                names = [] if is_own or node.attr.endswith("__") else [node.attr]
            else:
                continue
            found += [(path.name, name) for name in names if name[0] == "_" and name not in DOCUMENTED_HOOKS]
    assert not found


def test_langgraphs_allow_list_gains_only_our_own_classes():
    program = (
        "from langgraph.checkpoint.serde._msgpack import SAFE_MSGPACK_TYPES as s; print(*map('.'.join, s))"
    )
    before = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    added = set(map(".".join, _msgpack.SAFE_MSGPACK_TYPES)) - set(before.split())
    assert added
    assert {name.split(".")[0] for name in added} == {"guardtrace"}
