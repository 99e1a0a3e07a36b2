"""One small agent in every guarded form. ACTION chooses the guard, or `none`; SHAPE is `typed` or `chat`.

The agent repeats its question, and says BAD in place of "the magic word".
"""

import os
from typing import NotRequired

from langchain.agents import AgentState, create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool as as_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel
from uipath.platform.attachments import Attachment

from guardtrace import BlockAction, EscalateAction, Guard, GuardrailAction
from guardtrace.langgraph import GuardrailMiddleware, guardrail, guardrail_node
from tests.support import BAD, judge

ACTION, CHAT = os.environ["ACTION"], os.environ["SHAPE"] == "chat"


class Dossier(BaseModel):
    cover: Attachment


class Input(BaseModel):
    question: str
    contract: Attachment | None = None
    annexes: list[Attachment] = []
    dossier: Dossier | None = None
    customer: dict[str, str] = {}


class Output(BaseModel):
    title: str = ""
    answer: str = ""


class State(Input, Output):
    pass


class AgentInput(AgentState):
    contract: NotRequired[Attachment]
    annexes: NotRequired[list[Attachment]]
    dossier: NotRequired[Dossier]
    customer: NotRequired[dict[str, str]]


class Redact(GuardrailAction):
    def handle_validation_result(self, result, data, guardrail_name):
        if isinstance(data, dict):
            return {
                key: self.handle_validation_result(result, each, guardrail_name) for key, each in data.items()
            }
        return data.replace(BAD, "[removed]") if isinstance(data, str) else data


ACTIONS = {
    "block": BlockAction("Magic refused", "No magic words here."),
    "rewrite": Redact(),
    "review": EscalateAction(),
    "task": EscalateAction(app_name="Review", app_folder_path="Shared"),
}


def guard(**options):
    return Guard(judge(), ACTIONS[ACTION], **options)


def guarded(target, **options):
    return target if ACTION == "none" else guardrail(guard(**options))(target)


def reply(question: str, files: list[Attachment]) -> str:
    """Repeat the question."""
    with open("calls.txt", "a") as calls:
        print(question, file=calls)
    return "You said: " + question.replace("the magic word", BAD)


class Parrot(BaseChatModel):
    _llm_type = "parrot"

    def _generate(self, messages, *args, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(reply(messages[-1].text, [])))])


def builder(work=reply, before=(), after=()):
    """Two steps write the output, since a local run reports only what the last one wrote."""

    def prepare(state):
        return {} if CHAT else {"title": "Reply"}

    def respond(state):
        if CHAT:
            return {"messages": [AIMessage(work(state["messages"][-1].text, []))]}
        files = [state.contract, *state.annexes, state.dossier and state.dossier.cover]
        return {"answer": work(state.question, [file for file in files if file])}

    made = StateGraph(MessagesState) if CHAT else StateGraph(State, input_schema=Input, output_schema=Output)
    steps = [*before, ("prepare", prepare), ("respond", respond), *after]
    return made.add_sequence(steps).add_edge(START, steps[0][0])


def with_nodes():
    if ACTION == "none":
        return builder().compile()
    before, after = ([(stage, guardrail_node(guard(), stage=stage))] for stage in ("pre", "post"))
    return builder(before=before, after=after).compile()


def with_middleware(scope):
    middleware = [] if ACTION == "none" else [GuardrailMiddleware(guard(scopes=[scope]))]
    return create_agent(Parrot(), middleware=middleware, state_schema=None if CHAT else AgentInput)


def make() -> CompiledStateGraph:
    return builder().compile()


def with_model():
    model = guarded(Parrot())
    return builder(lambda question, _: model.invoke(question).text).compile()


def with_tool():
    tool = guarded(as_tool(reply), tool_files=True)
    return builder(lambda question, files: tool.invoke({"question": question, "files": files})).compile()


FORMS = {
    "node": with_nodes,
    "middleware": lambda: with_middleware("llm"),
    "middleware_at_agent_scope": lambda: with_middleware("agent"),
    "graph": lambda: guarded(builder()),
    "compiled": lambda: guarded(make()),
    "factory": lambda: guarded(make),
    "model": with_model,
    "tool": with_tool,
    "function": lambda: builder(guarded(reply, tool_files=True)).compile(),
}


def __getattr__(name):
    """Builds only the entry point that the job asks for."""
    if name not in FORMS:
        raise AttributeError(name)
    return FORMS[name]()
