"""Loaded policies at work: on tool data, and in agents."""

import json
import subprocess
import sys

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel
from uipath.platform.common import ExecutionSourceContext

from guardtrace import GuardrailViolation, load_policy
from guardtrace.langgraph import GuardrailMiddleware
from tests.langgraph.agents import Scripted, call, echo_tool, loop
from tests.policies import EXAMPLES, always, builtin, custom, escalating, filtering, parameter, rule, saved
from tests.support import BAD

ASKED = {"messages": [("user", "Go.")]}
THREAD = {"configurable": {"thread_id": "1"}}


class Balance(BaseModel):
    amount: int


@pytest.fixture(params=["middleware", "nodes"])
def agent(request, tmp_path, client):
    def build(guardrails, replies, tool):
        guards, model = load_policy(saved(tmp_path, *guardrails)), Scripted(replies=replies)
        if request.param == "nodes":
            return loop(model, [tool], guards).compile(InMemorySaver())
        return create_agent(
            model, [tool], middleware=[GuardrailMiddleware(guards)], checkpointer=InMemorySaver()
        )

    return build


@pytest.mark.parametrize(
    ("path", "shape"),
    [
        ("amount", lambda n: {"amount": n}),
        ("amount", lambda n: json.dumps({"amount": n})),
        ("amount", lambda n: str({"amount": n, "open": True})),
        ("amount", lambda n: Balance(amount=n)),
        ("rows[*].amount", lambda n: {"rows": (Balance(amount=n),)}),
        ("[*].amount", lambda n: [{"amount": n}]),
        ("output", lambda n: n),
        ("output", str),
    ],
)
def test_a_rule_reads_a_result_of_any_shape(tmp_path, client, path, shape):
    (guard,) = load_policy(saved(tmp_path, custom(rule("number", "greaterThan", 5, f"output:{path}"))))
    verdicts = [client.evaluate_sync(guard.check, shape(n), scope="tool", stage="post") for n in (5, 6)]
    assert [verdict.passed for verdict in verdicts] == [True, False]


@pytest.mark.parametrize("text", ["plain prose", "[not JSON", "{[]: 1}", "[" * 5000], ids=range(4))
def test_a_result_that_is_plain_text_is_the_field_output(tmp_path, client, text):
    (guard,) = load_policy(saved(tmp_path, custom(rule("word", "equals", text, "output:output"))))
    verdicts = [client.evaluate_sync(guard.check, each, stage="post") for each in (text, text + ".")]
    assert [verdict.passed for verdict in verdicts] == [False, True]


def test_a_call_is_blocked_only_when_all_rules_match(agent):
    rules = (
        rule("word", "contains", "WIRE", "input:text"),
        rule("number", "greaterThan", 9, "input:extra.sum"),
    )
    calls = [call({"text": text, "extra": {"sum": n}}) for text, n in [("wire", 9), ("a", 10), ("wire", 10)]]
    ran = []
    with pytest.raises(GuardrailViolation, match="Not allowed"):
        agent([custom(*rules)], calls, echo_tool(ran)).invoke(ASKED, THREAD)
    assert [each["extra"]["sum"] for each in ran] == [9, 10]


def test_a_later_guardrail_sees_what_a_filter_left(agent):
    guardrails = [
        custom(always("inputAndOutput"), action=filtering("input:extra", "output:user.card")),
        builtin(scopes=["Tool"], tools=["echo"]),
    ]
    ran = []
    tool = echo_tool(ran, lambda text: {"user": {"name": "Ann", "card": BAD}})
    state = agent(guardrails, [call({"text": "a", "extra": {"b": BAD}})], tool).invoke(ASKED, THREAD)
    assert ran == [{"text": "a"}]
    assert json.loads(state["messages"][-2].content) == {"user": {"name": "Ann"}}


def test_an_escalation_holds_the_call_until_it_is_approved(agent):
    ran = []
    guardrail = custom(always("input"), action=escalating(type=3, value="ann@example.com"))
    graph = agent([guardrail], [call({"text": "a"})], echo_tool(ran))
    (pause,) = graph.invoke(ASKED, THREAD)["__interrupt__"]
    assert (pause.value.app_name, pause.value.recipient.value, ran) == ("Review", "ann@example.com", [])
    graph.invoke(Command(resume={"action": "Approve"}), THREAD)
    assert ran == [{"text": "a"}]


def test_an_evaluation_run_skips_a_guardrail_that_is_not_enabled_for_it(agent, evaluations):
    graph = agent([custom(always("input"), enabledForEvals=False)], [call({"text": "a"})], echo_tool([]))
    with ExecutionSourceContext("eval"):
        graph.invoke(ASKED, THREAD)
    assert [each["guardrail.outcome"] for each in evaluations] == ["skipped"]


def test_a_tool_guardrail_judges_only_the_files_that_the_call_mentions(agent, service):
    clean, bad, other = (service.add_file("a.txt", text) for text in ("fine", BAD, BAD))
    guardrail = builtin(parameter("enum", "detectionScope", "Both"), scopes=["Tool"], tools=["echo"])
    tool = echo_tool([], lambda text: {"file": {"ID": bad["id"].upper()}})
    graph = agent([guardrail], [call({"text": clean["id"]})], tool)
    with pytest.raises(GuardrailViolation):
        graph.invoke({**ASKED, "job_attachments": [clean, bad, other]}, THREAD)
    assert [request.body["attachments"] for request in service.requests] == [[clean], [bad]]


def test_a_tool_guardrail_without_a_detection_scope_sends_no_files(agent, service):
    bad = service.add_file("a.txt", BAD)
    graph = agent([builtin(scopes=["Tool"], tools=["echo"])], [call({"text": bad["id"]})], echo_tool([]))
    graph.invoke({**ASKED, "job_attachments": [bad]}, THREAD)
    assert ["attachments" in request.body for request in service.requests] == [False, False]


RECORD = """
import logging, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from guardtrace import GuardrailClient, load_policy

logging.basicConfig(level=logging.DEBUG, stream=sys.stdout)
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
for guard in load_policy(sys.argv[1]):
    assert not GuardrailClient().evaluate_sync(guard.check, {"a": "canary"}, stage=guard.stages[0])
"""


def test_loading_a_policy_needs_neither_uipaths_agent_packages_nor_langgraph():
    script = "import sys, guardtrace; guardtrace.load_policy(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, EXAMPLES / "agent.json"], text=True)
    assert {"uipath.agent", "uipath_langchain", "langgraph"}.isdisjoint(loaded.split())


def test_custom_rules_record_neither_the_data_nor_the_rule(tmp_path):
    """In a process of its own, because uipath-core's spans go to the global provider."""
    path = saved(tmp_path, *(custom(rule("word", "equals", "canary", f"{s}:a")) for s in ("input", "output")))
    recorded = subprocess.run(
        [sys.executable, "-c", RECORD, path], capture_output=True, text=True, check=True
    )
    assert recorded.stdout.count('"name": "apply_guardrail Custom"') == 2
    assert "canary" not in recorded.stdout + recorded.stderr
