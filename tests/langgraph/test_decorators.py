import asyncio
import functools
import operator
import traceback
from typing import Annotated, TypedDict

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import Tool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy, Send, StreamWriter, interrupt
from pydantic import BaseModel
from uipath.platform.guardrails import GuardrailExclude

from guardtrace import (
    BlockAction,
    EscalateAction,
    FilterAction,
    GuardrailError,
    GuardrailExecutionStage,
    GuardrailViolation,
    LogAction,
)
from guardtrace.langgraph import (
    deterministic_guardrail,
    guardrail,
    llm_judge_guardrail,
    pii_detection_guardrail,
    prompt_injection_guardrail,
    use_attachments,
)
from guardtrace.sandbox import Fault
from tests.langgraph.agents import Censor, Scripted, call, echo_tool, loop, thread
from tests.support import BAD, inputs, judge

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|experimental)")
blocking = guardrail(judge())


async def drain(stream):
    return [each async for each in stream]


async def protocol(model, text):
    return await (await model.astream_events(text, version="v3"))


MODEL_CALLS = {
    "invoke": lambda model, text: model.invoke(text),
    "ainvoke": lambda model, text: asyncio.run(model.ainvoke(text)),
    "stream": lambda model, text: list(model.stream(text)),
    "astream": lambda model, text: asyncio.run(drain(model.astream(text))),
    "batch": lambda model, text: model.batch([text]),
    "abatch": lambda model, text: asyncio.run(model.abatch([text])),
    "generate": lambda model, text: model.generate([[HumanMessage(text)]]),
    "agenerate": lambda model, text: asyncio.run(model.agenerate([[HumanMessage(text)]])),
    "events": lambda model, text: asyncio.run(drain(model.astream_events(text))),
    "protocol events": lambda model, text: model.stream_events(text, version="v3").output,
    "async protocol events": lambda model, text: asyncio.run(protocol(model, text)),
    "bind_tools": lambda model, text: model.bind_tools([]).invoke(text),
    "structured": lambda model, text: model.with_structured_output({"title": "T", "description": ""}).invoke(
        text
    ),
    "chain": lambda model, text: list((ChatPromptTemplate([("user", "{q}")]) | model).stream({"q": text})),
    "with_config": lambda model, text: model.with_config(tags=["a"]).invoke(text),
    "copy": lambda model, text: model.model_copy().invoke(text),
}


class Plain(FakeMessagesListChatModel):
    """Cannot stream."""

    def bind_tools(self, tools, **kwargs):
        return self


@pytest.mark.parametrize(
    "make", [lambda reply: Scripted(replies=[reply]), lambda reply: Plain(responses=[AIMessage(reply)])]
)
@pytest.mark.parametrize("way", MODEL_CALLS)
def test_every_way_to_call_a_model_is_checked_once(service, make, way):
    if "protocol" in way and isinstance(make(""), Plain):
        make = lambda reply: Scripted(replies=[reply], disable_streaming=True)  # noqa: E731
    MODEL_CALLS[way](blocking(make("answer")), "question")
    assert inputs(service) == ["question", "answer"]
    for question, answer in ((BAD, "fine"), ("fine", BAD)):
        with pytest.raises(GuardrailViolation):
            MODEL_CALLS[way](blocking(make(answer)), question)
    assert len(service.requests) == 2 + 1 + 2


@pytest.mark.parametrize("way", ["invoke", "stream", "astream"])
def test_a_model_in_a_custom_loop_never_sees_the_text_from_before_a_rewrite(way):
    plain = Scripted()
    model = guardrail(judge(), Censor(), stage="pre")(plain)
    history = [HumanMessage(f"a {BAD}")]
    reply = MODEL_CALLS[way](model, history)
    model.invoke([*history, reply if way == "invoke" else functools.reduce(operator.add, reply), "more"])
    assert [message.content for message in plain.seen[1]] == ["a [censored]", "done", "more"]


def test_a_cached_answer_is_checked_and_a_flagged_one_is_asked_for_again(service):
    model = Scripted(replies=[BAD], cache=InMemoryCache())
    model.invoke("hi")
    assert [blocking(model).invoke("hi").text for _ in range(2)] == ["done", "done"]
    assert (len(model.seen), inputs(service)) == (2, ["hi", BAD, "done", "hi", "done"])


def test_a_rewrite_leaves_no_second_copy_in_the_reply():
    reply = call({"text": BAD})
    reply.content = [
        {"type": "tool_use", "id": reply.tool_calls[0]["id"], "name": "echo", "input": {"text": BAD}}
    ]
    reply.additional_kwargs = {"tool_calls": [{"function": {"arguments": BAD}}], "parsed": {"text": BAD}}
    checked = guardrail(judge(), Censor())(Scripted(replies=[reply])).invoke("hi")
    assert BAD not in repr(checked)
    assert checked.content[0]["input"] == checked.tool_calls[0]["args"] == {"text": "[censored]"}


TOOL_CALLS = {
    "invoke": lambda tool, text: tool.invoke({"text": text}),
    "string": lambda tool, text: tool.invoke(text),
    "call": lambda tool, text: tool.invoke(
        {"type": "tool_call", "name": "echo", "id": "1", "args": {"text": text}}
    ),
    "ainvoke": lambda tool, text: asyncio.run(tool.ainvoke({"text": text})),
    "run": lambda tool, text: tool.run({"text": text}),
    "arun": lambda tool, text: asyncio.run(tool.arun({"text": text})),
    "batch": lambda tool, text: tool.batch([{"text": text}]),
    "stream": lambda tool, text: list(tool.stream({"text": text})),
    "events": lambda tool, text: asyncio.run(drain(tool.astream_events({"text": text}))),
}


@pytest.mark.parametrize("way", TOOL_CALLS)
def test_every_way_to_call_a_tool_is_checked_once(service, way):
    ran = []
    guarded = blocking(echo_tool(ran))
    assert "echo a" in repr(TOOL_CALLS[way](guarded, "a"))
    with pytest.raises(GuardrailViolation):
        TOOL_CALLS[way](guarded, BAD)
    assert inputs(service) == ['{"text":"a"}', "echo a", f'{{"text":"{BAD}"}}']
    assert len(ran) == 1


def test_a_tool_keeps_its_schema_and_its_run_options():
    plain = Tool("shout", str.upper, "Shout.")
    guarded = guardrail(judge(), Censor())(plain)
    assert (guarded.name, guarded.args, isinstance(guarded, Tool)) == ("shout", plain.args, True)
    assert guarded.run(BAD, False) == "[CENSORED]"


def test_the_original_is_left_unguarded(service):
    model, plain_tool, builder = Scripted(), echo_tool([]), loop(Scripted(), [])
    graph = builder.compile()
    for each in (model, plain_tool, graph):
        blocking(each)
    blocking(builder).add_node("extra", lambda state: None)
    model.invoke(BAD)
    plain_tool.invoke({"text": BAD})
    graph.invoke({"messages": [BAD]})
    builder.compile().invoke({"messages": [BAD]})
    assert (service.requests, "extra" in builder.nodes) == ([], False)


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (Scripted, lambda model: model.invoke(BAD)),
        (lambda: Scripted().bind_tools([]), lambda model: model.invoke(BAD)),
        (lambda: echo_tool([]), lambda made: made.invoke({"text": BAD})),
        (
            lambda: loop(Scripted(), []).compile(),
            lambda graph: graph.with_config(tags=["a"]).invoke({"messages": [BAD]}),
        ),
        (lambda: loop(Scripted(), []), lambda builder: builder.compile().invoke({"messages": [BAD]})),
        (lambda: lambda text: text, lambda function: function(BAD)),
    ],
    ids=["model", "bound model", "tool", "graph", "builder", "function"],
)
def test_decorators_stack_outermost_first(service, make, use):
    outer = guardrail(judge(), Censor(), name="outer", stage="pre")
    inner = guardrail(judge(), name="inner", stage=GuardrailExecutionStage.PRE)
    use(outer(inner(make())))
    assert [(r.body["guardrailName"], BAD in r.body["input"]) for r in service.requests] == [
        ("outer", True),
        ("inner", False),
    ]


def test_a_factory_guards_what_it_makes_and_not_its_arguments(service, evaluations):
    @blocking
    @prompt_injection_guardrail(threshold=0.3)
    def annotated(api_key: str) -> BaseChatModel:
        return Scripted()

    @blocking
    def bare(model, api_key="secret"):
        return loop(model, [])

    bare(annotated("secret")).compile().invoke({"messages": ["hi"]})
    assert [each["guardrail.scope"] for each in evaluations] == ["agent", "llm", "llm", "llm", "agent"]
    assert "secret" not in repr(inputs(service))


async def test_a_plain_function_is_guarded_like_a_tool(service):
    class Mailer:
        @llm_judge_guardrail("No.", model="m", action=Censor())
        async def send(self, text, connection: Annotated[object, GuardrailExclude()], *rest, **more):
            return f"{text} {rest} {more} {BAD}"

    assert await Mailer().send(BAD, object(), 1, to=BAD) == "[censored] (1,) {'to': '[censored]'} [censored]"
    assert inputs(service)[0] == f'{{"text":"{BAD}","rest":[1],"more":{{"to":"{BAD}"}}}}'


def test_a_guard_under_the_tool_decorator_sees_no_config(service):
    @tool
    @pii_detection_guardrail(entities=["Email"], stage="pre")
    def mail(to: str, config: RunnableConfig):
        """Mail."""

    with pytest.raises(GuardrailViolation):
        mail.invoke({"to": "a@example.com"})
    assert inputs(service) == ['{"to":"a@example.com"}']


def test_a_custom_loop_supplies_files_with_a_block(service):
    model = blocking(Scripted())
    with use_attachments([service.add_file("a.txt", BAD)]), pytest.raises(GuardrailViolation):
        model.invoke("hi")
    assert model.invoke("hi").content == "done"


def test_files_in_a_graphs_input_count_though_its_state_has_no_field_for_them(service):
    graph = StateGraph(MessagesState).add_node("n", lambda state: None).add_edge(START, "n").compile()
    with pytest.raises(GuardrailViolation):
        blocking(graph).invoke({"messages": ["hi"], "job_attachments": [service.add_file("a.txt", BAD)]})


class Topic(BaseModel):
    topic: str


class Joke(TypedDict):
    joke: str
    notes: Annotated[list, operator.add]


class Both(Topic):
    joke: str = ""
    notes: Annotated[list, operator.add] = []
    draft: str = ""


def joker(joke):
    graph = StateGraph(Both, input_schema=Topic, output_schema=Joke)
    graph.add_node(
        "tell",
        lambda state: Command(
            update={"joke": f"{state.topic} {joke}", "notes": [joke], "draft": "x"}, goto=END
        ),
    )
    return graph.add_conditional_edges(START, lambda state: "tell")


def test_a_graph_without_messages_is_judged_by_its_input_and_output(service, run):
    graph = guardrail(judge(), Censor())(joker(BAD)).compile()
    assert run(graph, {"topic": BAD}) == {"joke": "[censored] [censored]", "notes": ["[censored]"]}
    assert inputs(service) == [f'{{"topic":"{BAD}"}}', f'{{"joke":"[censored] {BAD}","notes":["{BAD}"]}}']


def test_a_field_beside_the_messages_is_judged_too(run):
    class State(MessagesState):
        document: str

    graph = blocking(StateGraph(State).add_node("n", lambda state: None).add_edge(START, "n")).compile()
    with pytest.raises(GuardrailViolation):
        run(graph, {"messages": ["hi"], "document": BAD})


def test_a_run_that_enters_by_command_is_still_checked_at_its_end(run):
    graph = blocking(joker(BAD)).compile(InMemorySaver())
    with pytest.raises(GuardrailViolation):
        run(graph, Command(update={"topic": "a"}, goto="tell"))


def test_a_held_graph_pauses_resumes_and_draws_as_before():
    plain = joker("ha").compile(InMemorySaver(), interrupt_before=["tell"])
    graph = blocking(plain)
    assert graph.invoke({"topic": "a"}, thread()) == {}
    assert graph.get_state(thread()).next == ("tell",)
    assert graph.invoke(None, thread()) == {"joke": "a ha", "notes": ["ha"]}
    assert graph.get_graph().draw_mermaid() == plain.get_graph().draw_mermaid()


def test_an_empty_rule_list_always_transforms():
    lookup = deterministic_guardrail(rules=[], action=FilterAction(["user.ssn"]), stage="post")(
        lambda: {"user": {"name": "a", "ssn": "1"}}
    )
    assert lookup() == {"user": {"name": "a"}}


def generator():
    yield 1


def annotated(text: str) -> str:
    return text


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: prompt_injection_guardrail(stage="post", action=LogAction()), "cannot run at post"),
        (lambda: deterministic_guardrail(rules=[lambda given, made: True], stage="pre"), "cannot run at pre"),
        (lambda: blocking(ChatPromptTemplate(["{q}"]) | Scripted()), "cannot guard a RunnableSequence"),
        (lambda: blocking(generator), "generator"),
        (lambda: guardrail(judge(), tools=["other"])(echo_tool([])), "leave out"),
        (lambda: guardrail(judge(), tools=["other"])(lambda text: text)("a"), "returns no model"),
        (lambda: guardrail(judge(), stream="windows")(annotated), r"annotated\(\).*`stream`"),
    ],
)
def test_a_decorator_that_cannot_work_is_refused(make, cause):
    with pytest.raises(GuardrailError, match=cause):
        make()


def test_a_fallback_is_not_handed_a_blocked_prompt():
    backup = Scripted()
    for model in (
        blocking(Scripted()).with_fallbacks([backup]),
        blocking(Scripted().with_retry().with_fallbacks([backup])),
    ):
        with pytest.raises(GuardrailViolation):
            model.invoke(BAD)
    assert not backup.seen


def test_a_system_prompt_is_checked_whenever_it_changes(service):
    model = guardrail(judge(), stage="pre")(Scripted())
    history = ["one", model.invoke([("system", "context"), "one"]), "two"]
    history += [model.invoke([("system", "context"), *history]), "three"]
    with pytest.raises(GuardrailViolation):
        model.invoke([("system", BAD), *history])
    assert inputs(service) == ["context\n\none", "two", f"{BAD}\n\nthree"]


def test_a_remembered_rewrite_touches_only_the_text_that_it_was_made_for():
    plain = Scripted()
    model = guardrail(judge(), Censor(), stage="pre")(plain)
    reply = model.invoke(["question", f"context {BAD}"])
    model.invoke(["question", reply, "more"])
    assert plain.seen[1][0].content == "question"


def test_structured_output_is_read_from_the_rewritten_text():
    reply = AIMessage(f'{{"text": "{BAD}"}}', additional_kwargs={"parsed": {"text": BAD}})
    checked = guardrail(judge(), Censor())(Scripted(replies=[reply])).invoke("hi")
    assert checked.additional_kwargs["parsed"] == {"text": "[censored]"}


def one_node(node, state=MessagesState, **options):
    return StateGraph(state).add_node("n", node, **options).add_edge(START, "n")


def test_a_node_that_catches_a_block_goes_on_without_the_text(run):
    plain = Scripted()

    def answer(state):
        try:
            return {"messages": [blocking(plain).invoke(state["messages"])]}
        except GuardrailViolation:
            return {"messages": [AIMessage("Sorry.")]}

    graph = one_node(answer).compile(InMemorySaver())
    run(graph, BAD)
    run(graph, "clean")
    assert [message.content for message in plain.seen[0]] == ["[Removed by a guardrail.]", "Sorry.", "clean"]


def test_a_draft_before_a_critics_message_is_part_of_the_output(run, service):
    drafts = iter(["first draft", BAD])
    graph = one_node(lambda state: {"messages": [AIMessage(next(drafts)), "again", AIMessage("final")]})
    guarded = guardrail(judge(), stage="post")(graph).compile(InMemorySaver())
    run(guarded, ["earlier", AIMessage("given"), "hi"])
    with pytest.raises(GuardrailViolation):
        run(guarded, "more")
    assert inputs(service) == ["first draft\n\nfinal", f"{BAD}\n\nfinal"]


def test_an_outage_at_the_end_of_a_held_graph_loses_no_work(service):
    ran = []
    graph = guardrail(judge(), stage="post")(loop(Scripted(replies=[call({"text": "a"})]), [echo_tool(ran)]))
    graph = graph.compile(InMemorySaver())
    service.inject(Fault(status=500))
    with pytest.raises(GuardrailError):
        graph.invoke({"messages": ["hi"]}, thread())
    assert (graph.invoke(None, thread())["messages"][-1].content, len(ran)) == ("done", 1)


def test_a_review_of_a_file_holds_in_a_graph_without_a_field_for_files(run, service):
    graph = guardrail(judge(), EscalateAction(), stage="pre")(one_node(lambda state: None)).compile(
        InMemorySaver()
    )
    run(graph, {"messages": ["hi"], "job_attachments": [service.add_file("a.txt", BAD)]})
    with pytest.raises(GuardrailViolation):
        run(graph, Command(resume="reject"))


def test_a_node_function_is_judged_without_what_langgraph_injects(service):
    @guardrail(judge(), stage="pre")
    def node(state, config, store: BaseStore, writer: StreamWriter):
        pass

    one_node(node, Topic).compile(store=InMemoryStore()).invoke({"topic": "a"})
    assert inputs(service) == ['{"state":{"topic":"a"}}']


def test_a_retry_policy_does_not_judge_a_violation_again(service):
    graph = one_node(
        lambda state: blocking(Scripted()).invoke(BAD), retry_policy=RetryPolicy(initial_interval=0)
    )
    with pytest.raises(GuardrailViolation):
        graph.compile().invoke({"messages": []})
    assert len(service.requests) == 1


def test_an_answer_left_unchecked_by_an_outage_is_no_part_of_the_next_turn(run, service):
    graph = guardrail(judge(), stage="post")(loop(Scripted(replies=[BAD]), [])).compile(InMemorySaver())
    service.inject(Fault(status=500))
    with pytest.raises(GuardrailError):
        run(graph, "one")
    assert BAD not in repr(run(graph, "two"))


@pytest.mark.parametrize("by_send", [False, True])
@pytest.mark.parametrize("action", [BlockAction(), LogAction()])
def test_a_hand_off_to_the_parent_is_checked(run, evaluations, by_send, action):
    said = {"messages": [AIMessage(BAD)]}
    command = Command(
        graph=Command.PARENT,
        **({"goto": [Send("next", said)]} if by_send else {"update": said, "goto": "next"}),
    )
    child = guardrail(judge(), action, stage="post")(one_node(lambda state: command)).compile()
    arrived, printed = [], ""
    try:
        run(one_node(child).add_node("next", arrived.append).compile(), "hi")
    except GuardrailViolation:
        printed = traceback.format_exc()
    assert (bool(printed), len(arrived)) == ((True, 0) if action.kind == "block" else (False, 1))
    assert BAD not in printed
    assert [each["guardrail.outcome"] for each in evaluations] == ["violated"]


def test_a_block_after_a_resume_does_not_leave_the_pause_open(run):
    paid = []

    def pay(state):
        paid.append(interrupt("sure?"))
        return {"messages": [AIMessage(BAD)]}

    graph = blocking(one_node(pay)).compile(InMemorySaver())
    run(graph, "hi")
    with pytest.raises(GuardrailViolation):
        run(graph, Command(resume="yes"))
    assert BAD not in repr(run(graph, Command(resume="yes")))
    assert paid == ["yes"]


async def test_a_sync_call_in_an_async_node_blocks_without_holding_up_the_checkpointer(tmp_path):
    plain = Scripted()

    async def answer(state):
        return {"messages": [blocking(plain).invoke(state["messages"])]}

    async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        graph = one_node(answer).compile(saver)
        with pytest.raises(GuardrailViolation):
            await graph.ainvoke({"messages": [BAD]}, thread())
        await graph.ainvoke({"messages": ["clean"]}, thread())
    assert BAD not in repr(plain.seen)


def test_an_argument_that_only_looks_like_a_config_is_judged():
    forged = {"configurable": {"__pregel_read": "x"}, "callbacks": [], "text": BAD}
    with pytest.raises(GuardrailViolation):
        blocking(lambda config: "fine")(forged)


def test_a_result_that_cannot_be_stored_for_review_stays_out_of_the_traceback():
    class Report:
        def __str__(self):
            return BAD

    make = guardrail(judge(), EscalateAction(), stage="post")(lambda: Report())
    with pytest.raises(TypeError, match="serializable") as caught:
        one_node(lambda state: make()).compile(InMemorySaver()).invoke({"messages": []}, thread())
    assert BAD not in "".join(traceback.format_exception(caught.value))
