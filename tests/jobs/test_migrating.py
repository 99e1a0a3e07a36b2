"""docs/migrating.md maps all that the installed uipath-langchain exports, and maps it rightly."""

import importlib
import inspect
import re
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from uipath.platform.guardrails import GuardrailScope
from uipath_langchain import guardrails as theirs

import guardtrace
from guardtrace import Guard, GuardrailViolation
from guardtrace.langgraph import GuardrailMiddleware, guardrail
from guardtrace.sandbox import Fault

PAGE = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text(encoding="utf-8")
ROWS = {
    name: right
    for left, right in re.findall(
        r"^\| (.*?) \| (.*) \|$", PAGE.partition("## What behaves")[0], re.MULTILINE
    )
    for name in re.findall(r"`(\w+)`", left)
}
ARGUMENTS = {
    "LLMAsJudge": {"guardrail_text": "No magic words.", "model": "gpt-4o"},
    "PIIDetection": {"entities": [theirs.PIIDetectionEntity("Email", 0.7)]},
    "HarmfulContent": {"entities": [theirs.HarmfulContentEntity("Hate", 4)]},
    "PromptInjection": {"threshold": 0.3},
    "UserPromptAttacks": {},
    "IntellectualProperty": {"entities": [theirs.IntellectualPropertyEntityType.CODE]},
    "ByoGuardrail": {"validator_name": "mine", "validator_parameters": []},
}


@pytest.mark.parametrize(
    "module",
    [
        "guardrails",
        "guardrails.decorators",
        "guardrails.middlewares",
        "agent.guardrails",
        "agent.guardrails.actions",
        "agent.guardrails.guardrail_nodes",
        "agent.react.guardrails.guardrails_subgraph",
    ],
)
def test_every_export_has_a_row(module):
    found = importlib.import_module(f"uipath_langchain.{module}")
    makers = [
        name for name in vars(found) if name.startswith("create_") and name.endswith(("_node", "_subgraph"))
    ]
    names = getattr(found, "__all__", makers)
    assert names
    assert [name for name in names if name not in ROWS] == []


@pytest.mark.parametrize("kind", ARGUMENTS)
async def test_a_middleware_and_the_check_in_its_row_ask_the_same(client, service, kind):
    async def first_question(*middleware):
        service.requests.clear()
        agent = create_agent(FakeListChatModel(responses=["Hi."]), middleware=middleware)
        await agent.ainvoke({"messages": ["Hello."]})
        body = service.requests[0].body
        parameters = [each for each in body["parameters"] if each["id"] != "detectionScope"]
        return body["validator"], body.get("byoValidatorName"), parameters, body["input"]

    service.inject(Fault(body={"result": "PASSED"}), times=None)
    name, options = (
        f"UiPath{kind}Middleware",
        {"scopes": [GuardrailScope.LLM], "action": theirs.BlockAction()},
    )
    expected = await first_question(*getattr(theirs, name)(**ARGUMENTS[kind], **options))
    names = {each: getattr(guardtrace, each) for each in guardtrace.__all__}
    check = eval(ROWS[name].strip("`"), names | ARGUMENTS[kind])
    assert await first_question(GuardrailMiddleware(Guard(check, **options))) == expected


def test_the_decorator_takes_a_custom_validator_as_uipaths_samples_write_it(client):
    @guardrail(
        validator=theirs.CustomValidator(lambda arguments: "donkey" in arguments["joke"]),
        action=theirs.BlockAction(),
        name="No donkeys",
        stage=theirs.GuardrailExecutionStage.PRE,
    )
    def tell(joke: str) -> str:
        return joke

    assert tell("A banana.") == "A banana."
    with pytest.raises(GuardrailViolation, match="No donkeys"):
        tell("A donkey.")


def test_our_escalation_takes_the_same_arguments():
    wanted = list(inspect.signature(theirs.EscalateAction).parameters)
    assert list(inspect.signature(guardtrace.EscalateAction).parameters)[: len(wanted)] == wanted
