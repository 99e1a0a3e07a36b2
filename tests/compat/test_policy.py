"""One policy, run by uipath-langchain's factory and subgraphs and by guardtrace, must do the same."""

import json
import logging
import os
import random
from types import SimpleNamespace

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel, TypeAdapter
from uipath.agent.models.agent import AgentGuardrail
from uipath.core.guardrails import DeterministicGuardrailsService
from uipath_langchain.agent.exceptions import AgentRuntimeError
from uipath_langchain.agent.guardrails.guardrails_factory import build_guardrails_with_actions
from uipath_langchain.agent.guardrails.types import ExecutionStage
from uipath_langchain.agent.react.guardrails.guardrails_subgraph import (
    _filter_guardrails_by_stage,
    create_tool_guardrails_subgraph,
)
from uipath_langchain.agent.tools.escalation_recipient import resolve_recipient_value

from guardtrace import GuardrailError, GuardrailViolation, load_policy
from guardtrace.langgraph import guardrail_node
from tests.policies import always, builtin, custom, escalating, filtering, rule, saved, tool_resource

POLICIES = int(os.environ.get("COMPAT_POLICIES", "120"))
CALLS = 5
TOOL, DISPLAYED = "Look_up_v2", "Look up (v2)"
TEXTS = ["", "a", "Ab", "ab c", "İß", "b"]
NUMBERS = [-1, 0, 2, 2.5]
OPERANDS = {"word": [*TEXTS, "[ab]$"], "number": NUMBERS, "boolean": [True, False]}
PATHS = ["a", "a", "b", "b", "a.b", "a[*]", "b[*].a", "a[*][*]", "[*]", "[*].a", "output"]
OPERATORS = {
    "word": "contains doesNotContain equals doesNotEqual startsWith doesNotStartWith endsWith doesNotEndWith "
    "isEmpty isNotEmpty matchesRegex",
    "number": "equals doesNotEqual greaterThan greaterThanOrEqual lessThan lessThanOrEqual",
    "boolean": "equals",
}


class Fields(BaseModel):
    a: str


def some_value(rng, depth=2):
    kind = rng.choice(["text", "text", "number", "flag", *["list", "object"] * bool(depth)])
    if kind == "list":
        return [some_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == "object":
        return some_object(rng, depth - 1)
    return rng.choice({"text": TEXTS, "number": NUMBERS, "flag": [True, False, None]}[kind])


def some_object(rng, depth=2):
    return {key: some_value(rng, depth) for key in "ab" if rng.random() < 0.85}


def some_result(rng, objects_only):
    value = some_object(rng) if objects_only or rng.random() < 0.6 else some_value(rng)
    return json.dumps(value) if objects_only else rng.choice([json.dumps, str])(value)


def some_rule(rng):
    kind = rng.choice(["word", "word", "word", "number", "number", "boolean", "always"])
    if kind == "always":
        return always(rng.choice(["input", "output", "inputAndOutput"]))
    operand = rng.choice(OPERANDS[kind])
    paths = [
        f"{rng.choice(['input', 'output'])}:{rng.choice(PATHS)}" for _ in range(rng.choice([0, 1, 1, 2]))
    ]
    return rule(kind, rng.choice(OPERATORS[kind].split()), operand, *paths)


def some_guardrail(rng, name):
    log = {"$actionType": "log", "severityLevel": rng.choice(["Info", "Warning", "Error"])}
    actions = [
        *[log | {"message": f"<{name}>"}] * 3,
        {"$actionType": "block", "reason": f"<{name}>"},
        filtering(f"input:{rng.choice('ab')}", f"output:{rng.choice('ab')}"),
    ]
    rules = [some_rule(rng) for _ in range(rng.choice([0, 1, 1, 1, 1, 1, 2, 2, 3]))]
    tools = rng.choice([[DISPLAYED], [DISPLAYED], [DISPLAYED, "other"], ["other", DISPLAYED], ["other"]])
    return custom(*rules, name=name, tools=tools, action=rng.choice(actions))


def theirs(guardrails, tools=()):
    return build_guardrails_with_actions(TypeAdapter(list[AgentGuardrail]).validate_python(guardrails), tools)


def described(name, sources):
    """A tool as uipath-langchain's factory reads it."""
    schemas = {"args_schema": "input", "output_type": "output"}
    return SimpleNamespace(
        name=name, metadata=None, **{k: Fields for k, v in schemas.items() if v in sources}
    )


class Run(logging.Handler):
    """Notes in order what was logged, what the tool was given, and how the call ended."""

    def emit(self, record):
        if "<" in (message := record.getMessage()) and record.levelno >= logging.INFO:
            self.events.append(("logged", named(message), record.levelno))

    async def tool(self, state):
        messages = state["messages"] if isinstance(state, dict) else state.messages
        self.events.append(("called", messages[-1].tool_calls[0]["args"]))
        return {"messages": [ToolMessage(self.result, tool_call_id="1", name=TOOL)]}

    async def of(self, graph, arguments, result):
        self.events, self.result = [], result
        asked = AIMessage("", tool_calls=[{"name": TOOL, "args": dict(arguments), "id": "1"}], id="asked")
        try:
            content = (await graph.ainvoke({"messages": [asked]}))["messages"][-1].content
        except (GuardrailViolation, AgentRuntimeError) as error:
            detail = error.detail if isinstance(error, GuardrailViolation) else error.error_info.detail
            return [*self.events, ("blocked", named(detail))]
        return [*self.events, ("returned", content if content == result else json.loads(content))]


def named(text):
    return text.partition("<")[2].partition(">")[0]


def in_turn(state, nodes):
    graph = StateGraph(state).add_sequence(nodes)
    return graph.add_edge(START, nodes[0][0]).compile()


@pytest.fixture
def run(caplog):
    caplog.set_level(logging.INFO)
    logging.getLogger().addHandler(handler := Run())
    yield handler
    logging.getLogger().removeHandler(handler)


async def test_generated_policies_do_the_same_to_generated_calls(tmp_path, client, run):
    rng, seen = random.Random(5), set()
    for _ in range(POLICIES):
        guardrails = [some_guardrail(rng, f"g{number}") for number in range(rng.randint(1, 4))]
        sources = {name: rng.choice([["input"], ["output"], ["input", "output"]]) for name in (TOOL, "other")}
        resources = [tool_resource(DISPLAYED, *sources[TOOL]), tool_resource("other", *sources["other"])]
        try:
            guards = load_policy(saved(tmp_path, *guardrails, resources=resources))
        except GuardrailError as error:
            if "never hold together" in error.message:
                continue
            raise
        pre, post = (
            [(stage, guardrail_node(guards, scope="tool", stage=stage))]
            if any(stage in guard.stages for guard in guards)
            else []
            for stage in ("pre", "post")
        )
        ours = in_turn(MessagesState, [*pre, (TOOL, run.tool), *post])
        pairs = theirs(guardrails, [described(*each) for each in sources.items()])
        reference = create_tool_guardrails_subgraph((TOOL, run.tool), pairs)
        if not hasattr(reference, "ainvoke"):
            reference = in_turn(MessagesState, [(TOOL, reference)])
        filters = any(guard.action.kind == "filter" for guard in guards)
        for _ in range(CALLS):
            call = some_object(rng), some_result(rng, objects_only=filters)
            expected = await run.of(reference, *call)
            assert await run.of(ours, *call) == expected, (guardrails, sources, call)
            seen |= {event[0] for event in expected}
            seen |= {"filtered" for event in expected if event[0] == "called" and event[1] != call[0]}
    assert seen == {"logged", "called", "filtered", "blocked", "returned"}


@pytest.mark.parametrize(
    ("kind", "operator"), [(k, each) for k in OPERATORS for each in OPERATORS[k].split()]
)
def test_an_operator_gives_the_same_answer_for_every_pair_of_values(tmp_path, client, kind, operator):
    for operand in OPERANDS[kind]:
        guardrail = custom(rule(kind, operator, operand, "input:a"))
        (guard,) = load_policy(saved(tmp_path, guardrail))
        ((reference, _),) = theirs([guardrail])
        for value in (*TEXTS, *NUMBERS, True, False, None):
            expected = DeterministicGuardrailsService().evaluate_pre_deterministic_guardrail(
                {"a": value}, reference
            )
            passed = client.evaluate_sync(guard.check, {"a": value}, scope="tool").passed
            assert passed == (expected.result == "passed"), (operand, value)


@pytest.mark.parametrize(
    "validator",
    [
        "llm_as_judge",
        "pii_detection",
        "harmful_content",
        "prompt_injection",
        "user_prompt_attacks",
        "intellectual_property",
        "classifier",
        "not_invented_yet",
    ],
)
def test_a_validator_runs_at_the_same_stages(tmp_path, validator):
    guardrail = builtin(validator=validator, scopes=["Agent", "Llm"])
    stages = {"pre": ExecutionStage.PRE_EXECUTION, "post": ExecutionStage.POST_EXECUTION}
    expected = [
        name for name, each in stages.items() if _filter_guardrails_by_stage(theirs([guardrail]), each)
    ]
    assert list(load_policy(saved(tmp_path, guardrail))[0].stages) == expected


@pytest.mark.parametrize("kind", [1, 2, 3, 5, 9, 10, "userEmail", "StaticGroupName", "WORKLOAD"])
async def test_an_escalation_has_the_same_recipient(tmp_path, kind):
    guardrail = builtin(action=escalating(type=kind, value="the value", displayName="the name"))
    (guard,) = load_policy(saved(tmp_path, guardrail))
    ((_, action),) = theirs([guardrail])
    expected = await resolve_recipient_value(action.recipient)
    assert guard.action.recipient == expected
