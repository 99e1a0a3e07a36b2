import ast
import subprocess
import sys
from pathlib import Path

import guardtrace
import guardtrace.langgraph

SOURCE = Path(guardtrace.__file__).parent
LAYERS = [
    "__main__",
    "cli testing",
    "langgraph openai_agents",
    "policy plain_conversation",
    "default_client",
    "client",
    "conversation",
    "guards",
    "checks",
    "_uipath",
    "_core",
    "telemetry",
    "sandbox",
    "_local",
    "_text",
    "errors",
    "verdict",
]


def imports():
    """(importing part, imported module) for the whole package."""
    for path in SOURCE.rglob("*.py"):
        part = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from ((part, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((part, alias.name) for alias in node.names)


def loaded_by(code):
    program = f"import sys; {code}; print(*sys.modules)"
    return subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()


def test_the_public_names_are_these_and_all_load():
    expected = """BlockAction Check ConfigError Conversation EscalateAction FileResult FilterAction Finding
        Guard GuardrailAction
        GuardrailClient GuardrailError GuardrailExecutionStage GuardrailViolation LogAction
        LoggingSeverityLevel MaskAction MemoryStore PIIDetectionEntity PIIDetectionEntityType RefuseAction
        Store Verdict byo custom_check
        harmful_content intellectual_property llm_judge load_policy pii prompt_injection rules
        secrets setup_telemetry urls user_prompt_attacks"""
    assert [getattr(guardtrace, name).__name__ for name in sorted(guardtrace.__all__)] == expected.split()
    expected = """GuardrailMiddleware amigrate_threads arestore_thread deterministic_guardrail guardrail
        guardrail_node llm_judge_guardrail migrate_threads pii_detection_guardrail
        prompt_injection_guardrail restore_thread use_attachments"""
    assert sorted(guardtrace.langgraph.__all__) == expected.split()


def test_imports_run_one_way():
    depth = {part: at for at, layer in enumerate(LAYERS) for part in layer.split()}
    ours = {(part, name.split(".")[1]) for part, name in imports() if name.startswith("guardtrace.")}
    # A name that is no part comes from the top of the package, which holds `load_policy` and all below it.
    upward = {
        (a, b) for a, b in ours if a not in (b, "__init__") and depth[a] >= depth.get(b, depth["policy"])
    }
    assert not upward


def test_only_telemetry_writes_to_opentelemetry():
    users = {
        (part, name) for part, name in imports() if name.startswith("opentelemetry") and part != "telemetry"
    }
    harmless = ("Provider", "Tracer", "MetricsData", "suppress_instrumentation")
    assert not {each for each in users if not each[1].endswith(harmless)}


def test_the_core_loads_neither_langgraph_nor_an_exporter():
    loaded = loaded_by("from guardtrace import *")
    assert "guardtrace.client" in loaded
    assert not {"ada_url", "guardtrace._local.secrets"} & set(loaded)
    assert not {"phonenumbers", "stdnum", "pypdf", "chardet", "langsmith", "guardtrace._local.pii"} & set(
        loaded
    )
    assert not [
        name for name in loaded if name.startswith(("langgraph", "langchain", "opentelemetry.exporter"))
    ]


def test_the_pytest_plugin_loads_nothing_else():
    added = set(loaded_by("import guardtrace.testing")) - set(loaded_by("import pytest"))
    assert added == {"guardtrace", "guardtrace.testing"}
