"""A family-friendly joke agent, guarded by decorators alone."""

import os
import re
from typing import Any

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel
from scripted_model import ScriptedModel

from guardtrace import (
    BlockAction,
    GuardrailAction,
    GuardrailExecutionStage,
    LogAction,
    LoggingSeverityLevel,
    PIIDetectionEntityType,
)
from guardtrace.langgraph import deterministic_guardrail, pii_detection_guardrail, prompt_injection_guardrail

PRE, POST = GuardrailExecutionStage.PRE, GuardrailExecutionStage.POST
EMAIL, PHONE = PIIDetectionEntityType.EMAIL, PIIDetectionEntityType.PHONE_NUMBER
WARN = LogAction(LoggingSeverityLevel.WARNING, "personal data found")
INSTRUCTIONS = (
    "Write one short, family-friendly joke about the user's topic. Pass it to analyze_joke_syntax, "
    "then answer with nothing but the joke, exactly as that tool returns it."
)


class CensorDonkey(GuardrailAction):
    def handle_validation_result(self, result: Any, data: Any, guardrail_name: str) -> dict[str, Any]:
        return {**data, "joke": re.sub("donkey", "[censored]", data["joke"], flags=re.IGNORECASE)}


class MarkAsChecked(GuardrailAction):
    def handle_validation_result(self, result: Any, data: Any, guardrail_name: str) -> dict[str, Any]:
        return {**data, "checked_by": guardrail_name}


@prompt_injection_guardrail(threshold=0.5, action=BlockAction(), name="Prompt injection")
@pii_detection_guardrail(entities=[EMAIL], action=WARN, name="Model PII")
def make_model() -> BaseChatModel:
    """The model that JOKE_MODEL names, such as `openai:gpt-4o` or `uipath:gpt-4o-2024-08-06`."""
    name = os.environ.get("JOKE_MODEL")
    if not name:
        return ScriptedModel()
    if name.startswith("uipath:"):
        from uipath_langchain.chat import UiPathChat

        return UiPathChat(model=name.removeprefix("uipath:"))
    return init_chat_model(name)


@deterministic_guardrail(
    rules=[lambda arguments: "donkey" in arguments["joke"].lower()],
    action=CensorDonkey(),
    name="No donkeys",
    stage=PRE,
)
@deterministic_guardrail(
    rules=[lambda arguments: len(arguments["joke"]) > 1000],
    action=BlockAction("Joke too long", "A joke may have 1000 characters at most."),
    name="Joke length",
    stage=PRE,
)
@pii_detection_guardrail(entities=[EMAIL, PHONE], action=WARN, name="Tool PII")
@deterministic_guardrail(rules=[], action=MarkAsChecked(), name="Output mark", stage=POST)
@tool
def analyze_joke_syntax(joke: str) -> dict[str, Any]:
    """Count the words and letters of a joke."""
    return {"joke": joke, "words": len(joke.split()), "letters": sum(map(str.isalpha, joke))}


@pii_detection_guardrail(entities=[EMAIL], action=WARN, name="Agent PII")
def make_agent() -> CompiledStateGraph[Any, Any, Any, Any]:
    return create_agent(make_model(), [analyze_joke_syntax], system_prompt=INSTRUCTIONS)


class Input(BaseModel):
    topic: str


class Output(BaseModel):
    joke: str


class State(Input):
    joke: str = ""


agent = make_agent()


def tell_joke(state: State) -> dict[str, str]:
    return {"joke": str(agent.invoke({"messages": [state.topic]})["messages"][-1].text)}


builder = StateGraph(State, input_schema=Input, output_schema=Output)
graph = builder.add_node(tell_joke).add_edge(START, "tell_joke").compile()
