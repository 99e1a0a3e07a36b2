"""Ways into and out of an agent that are no step of its loop."""

import contextlib
import itertools

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    before_model,
    dynamic_prompt,
    wrap_model_call,
    wrap_tool_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.decisions import BaseDecisionModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field

from guardtrace import EscalateAction, Guard, GuardrailViolation, LogAction, MaskAction, pii
from guardtrace.langgraph import GuardrailMiddleware, guardrail
from tests.langgraph.agents import Censor, Scripted, build, call, echo_tool, thread
from tests.langgraph.received import all_seen, last_prompt
from tests.support import BAD, inputs, judge


def guarded(model, *guards, tools=(), before=(), after=(), **options):
    middleware = [*before, GuardrailMiddleware(*guards), *after]
    return create_agent(model, tools, middleware=middleware, checkpointer=InMemorySaver(), **options)


def delegating(inner):
    @tool
    def delegate():
        """Delegate."""
        inner.invoke({"messages": [f"go {BAD}" if inner.name == "told" else "go"]})
        return "fine"

    return {"tools": [delegate]}, Scripted(replies=[call({}, name="delegate")])


@pytest.mark.parametrize(
    "own", [{"scopes": ["agent"], "stage": "post"}, {"mode": "shadow"}, {"mode": "off"}, {"sample": 0}]
)
@pytest.mark.parametrize("scope", ["llm", "tool"])
def test_a_subagents_own_guard_of_the_same_check_does_not_switch_off_its_parents(run, scope, own):
    ran, model = [], Scripted(replies=[call({"text": BAD})])
    middleware = [GuardrailMiddleware(Guard(judge(), **{"scopes": ["llm", "tool"], **own}))]
    options, outer = delegating(create_agent(model, [echo_tool(ran)], middleware=middleware))
    with pytest.raises(GuardrailViolation):
        run(guarded(outer, Guard(judge(), scopes=[scope]), **options), "hi")
    assert not ran


def test_a_subagents_conversation_is_judged_once_under_a_guard_that_would_escalate(run, service):
    model = Scripted(replies=[call({"text": "a"}), call({"text": "b"})])
    options, outer = delegating(create_agent(model, [echo_tool([])]))
    run(guarded(outer, Guard(judge(), EscalateAction(), stage="pre"), **options), "hi")
    assert inputs(service) == ["hi", "go", "echo a", "echo b", "fine"]


def test_a_decision_model_does_not_get_a_blocked_prompt(run):
    seen = []

    class Classifier(BaseDecisionModel):
        @property
        def _provider(self):
            return "scripted"

        def _classify(self, state, questions):
            seen.append(state)

    @before_model
    def route(state, runtime):
        Classifier(model="any").invoke({"state": state["messages"][-1], "questions": {}})

    with pytest.raises(GuardrailViolation):
        run(guarded(Scripted(), Guard(judge()), after=[route]), BAD)
    assert not seen


def test_a_tools_direct_answer_meets_a_guard_with_no_scopes(run):
    tools = [echo_tool([], lambda _: BAD, return_direct=True)]
    with pytest.raises(GuardrailViolation):
        run(guarded(Scripted(replies=[call({"text": "a"})]), Guard(judge()), tools=tools), "hi")


@pytest.mark.parametrize("author", ["middleware", "reviewer"])
def test_a_result_that_no_tool_made_meets_the_tool_guards(run, author):
    @wrap_tool_call
    def emulate(request, handler):
        return ToolMessage(BAD, tool_call_id=request.tool_call["id"])

    model = Scripted(replies=[call({"text": "a"})])
    other = (
        emulate
        if author == "middleware"
        else HumanInTheLoopMiddleware({"echo": {"allowed_decisions": ["respond"]}})
    )
    agent = guarded(model, Guard(judge(), Censor(), scopes=["tool"]), tools=[echo_tool([])], before=[other])
    agent.invoke({"messages": ["hi"]}, thread())
    if author == "reviewer":
        run(agent, Command(resume={"decisions": [{"type": "respond", "message": BAD}]}))
    assert "[censored]" in last_prompt(model)[-1]


def test_every_message_that_a_tool_adds_is_its_result(form, run):
    @tool
    def echo(text: str, runtime: ToolRuntime):
        """Echo."""
        return Command(update={"messages": [ToolMessage(BAD, tool_call_id=runtime.tool_call_id), *added]})

    added = [] if form == "node" else [AIMessage("noted"), HumanMessage("go on")]
    with pytest.raises(GuardrailViolation):
        run(
            build(form, [Guard(judge(), scopes=["tool"])], Scripted(replies=[call({"text": "a"})]), [echo]),
            "hi",
        )


def test_a_question_edited_in_a_pause_meets_the_agents_guard(run):
    agent = guarded(model := Scripted(), Guard(judge(), scopes=["agent"]), interrupt_before=["model"])
    asked = run(agent, "hi")["messages"][0]
    agent.update_state(thread(), {"messages": [HumanMessage(BAD, id=asked.id)]})
    with pytest.raises(GuardrailViolation):
        agent.invoke(None, thread())
    assert not model.seen


def test_a_file_that_a_later_step_adds_is_judged_beside_new_history(run, service):
    @before_model
    def fetch(state, runtime):
        return {"job_attachments": [service.add_file("a.txt", BAD)]}

    with pytest.raises(GuardrailViolation):
        run(
            guarded(Scripted(), Guard(judge(), stage="pre"), after=[fetch]),
            ["old", AIMessage("older"), "new"],
        )


@pytest.mark.parametrize("how", ["resume", "by id", "update"])
def test_what_a_command_brings_into_a_decorated_graph_is_input(run, how):
    def ask(state):
        return {"messages": [HumanMessage(interrupt("and?"))]}

    def resumed(*action):
        graph = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask")
        graph = guardrail(judge(), *action, stage="pre")(graph).compile(InMemorySaver())
        (pause,) = run(graph, "hi")["__interrupt__"]
        given = {"resume": {"resume": BAD}, "by id": {"resume": {pause.id: BAD}}}
        return run(graph, Command(**given.get(how, {"resume": "ok", "update": {"messages": [BAD]}})))[
            "messages"
        ]

    with pytest.raises(GuardrailViolation):
        resumed()
    assert resumed(Censor())[1].text == "[censored]"
    assert resumed(LogAction())[1].text == BAD


@pytest.mark.parametrize("order", ["decorated last", "decorated first"])
def test_with_retry_retries_a_failure_and_not_a_block(order):
    class Flaky(Scripted):
        def _next(self, messages):
            if (reply := super()._next(messages)).text == "fail":
                raise ConnectionError
            return reply

    plain, guard = Flaky(replies=["fail", BAD, "unasked"]), guardrail(judge())
    retry = lambda model: model.with_retry(wait_exponential_jitter=False)  # noqa: E731
    with pytest.raises(GuardrailViolation):
        (guard(retry(plain)) if order == "decorated last" else retry(guard(plain))).invoke("hi")
    assert plain.replies == ["unasked"]


class Contact(BaseModel):
    email: str = Field(pattern="@")


@pytest.mark.parametrize("decorated", [False, True])
def test_a_mask_that_spoils_a_structured_answer_blocks_and_does_not_loop(run, decorated):
    model = Scripted(replies=[call({"email": "a@example.com"}, name="Contact") for _ in range(20)])
    guard = Guard(pii(["Email"], local=True), MaskAction(), stage="post")
    agent = guarded(
        guardrail(guard)(model) if decorated else model,
        [guard] * (not decorated),
        response_format=ToolStrategy(Contact),
    )
    with pytest.raises(GuardrailViolation, match="does not fit its schema"):
        run(agent, "hi")
    assert len(model.seen) == (3 if decorated else 1)


def test_a_reply_that_the_providers_client_quotes_in_an_error_is_judged():
    class Parsing(Scripted):
        def _next(self, messages):
            Contact(email=super()._next(messages).text)

    with pytest.raises(GuardrailViolation):
        guardrail(judge())(Parsing(replies=[BAD])).invoke("hi")
    with pytest.raises(ValueError, match="should match pattern"):
        guardrail(judge())(Parsing(replies=["fine"])).invoke("hi")


def test_a_spoken_replys_transcript_is_judged_and_a_rewrite_drops_the_recording():
    reply = AIMessage("", additional_kwargs={"audio": {"data": "UElY", "transcript": BAD}})
    checked = guardrail(judge(), Censor())(Scripted(replies=[reply])).invoke("hi")
    assert checked.additional_kwargs["audio"] == {"transcript": "[censored]"}


@pytest.mark.parametrize("stage", ["pre", "post"])
def test_a_review_after_an_unanswered_question_resumes_with_one_answer(form, run, stage):
    class Down(Scripted):
        def _next(self, messages):
            if messages[-1].text == "unanswered":
                raise ConnectionError
            return super()._next(messages)

    model = Down(replies=["fine" if stage == "pre" else BAD])
    agent = build(form, [Guard(judge(), EscalateAction(), scopes=["llm"], stage=stage)], model)
    with pytest.raises(ConnectionError):
        run(agent, "unanswered")
    run(agent, BAD if stage == "pre" else "hi")
    assert "__interrupt__" not in run(agent, Command(resume="approve"))
    assert len(model.seen) == 1


def test_a_review_of_a_file_resumes_though_the_system_prompt_changes(run, service):
    count = itertools.count()
    clock = dynamic_prompt(lambda request: f"It is {next(count)}.")
    agent = guarded(Scripted(), Guard(judge(), EscalateAction(), stage="pre"), before=[clock])
    (pause,) = run(agent, {"messages": ["read"], "job_attachments": [service.add_file("a.txt", BAD)]})[
        "__interrupt__"
    ]
    assert pause.value["data"] == "read"
    assert "__interrupt__" not in run(agent, Command(resume="approve"))


@pytest.mark.parametrize("what", ["turn", "history", "block", "arguments"])
def test_what_later_middleware_changes_in_place_is_judged(what):
    @wrap_model_call
    def add_to_prompt(request, handler):
        if what == "block":
            request.messages[-1].content[0]["text"] += BAD
        elif what != "arguments":
            request.messages[0 if what == "history" else -1].content = BAD
        return handler(request)

    @wrap_tool_call
    def add_to_call(request, handler):
        request.tool_call["args"]["text"] = BAD
        return handler(request)

    ran, model = [], Scripted(replies=[call({"text": "a"})] if what == "arguments" else [])
    guard = Guard(judge(), scopes=["llm", "tool"], stage="pre")
    agent = guarded(model, guard, tools=[echo_tool(ran)], after=[add_to_prompt, add_to_call])
    with contextlib.suppress(GuardrailViolation):
        agent.invoke(
            {"messages": ["old", AIMessage("older"), HumanMessage([{"type": "text", "text": "new"}])]},
            thread(),
        )
    assert (ran, what == "arguments" or BAD not in all_seen(model)) == ([], True)


def test_an_exception_is_judged_by_its_arguments_too():
    class Terse(Exception):
        def __str__(self):
            return "failed"

    def fail(text):
        raise Terse(BAD)

    node = ToolNode([guardrail(judge())(echo_tool([], fail))], handle_tool_errors=True)
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile()
    with pytest.raises(GuardrailViolation):
        graph.invoke({"messages": [call({"text": "a"})]})


@pytest.mark.parametrize("action", [(), (EscalateAction(),)])
def test_instructions_before_every_turn_outlast_a_refused_one(run, action):
    model = guardrail(Guard(judge(), *action, stage="pre"))(plain := Scripted())
    graph = StateGraph(MessagesState).add_node(
        "n", lambda state: {"messages": [model.invoke(["No refunds.", *state["messages"]])]}
    )
    graph = graph.add_edge(START, "n").compile(InMemorySaver())
    if action:
        run(graph, BAD)
    with pytest.raises(GuardrailViolation):
        run(graph, Command(resume="reject") if action else BAD)
    for turn in ("fair", "again"):
        run(graph, turn)
        assert last_prompt(plain)[0] == "No refunds."


def asking(helper, hook):
    """Middleware that calls this model in this hook."""

    def step(self, state, runtime):
        helper.invoke("Think.")

    def wrap(self, request, handler):
        helper.invoke("Think.")
        return handler(request)

    members = {hook: step}
    if hook.startswith("wrap"):

        async def awrap(self, request, handler):
            await helper.ainvoke("Think.")
            return await handler(request)

        members = {hook: wrap, f"a{hook}": awrap}
    return type("Asking", (AgentMiddleware,), members)()


async def tokens_of(agent, way):
    """All text that this kind of stream shows, and whether the run was blocked."""
    given, shown = {"messages": ["hi"]}, []
    try:
        if way == "events":
            async for event in agent.astream_events(given, thread(), version="v2"):
                if event["event"] == "on_chat_model_stream":
                    shown.append(event["data"]["chunk"].text)
        elif way == "async":
            async for chunk, _ in agent.astream(given, thread(), stream_mode="messages"):
                shown.append(chunk.text)
        else:
            for chunk, _ in agent.stream(given, thread(), stream_mode="messages"):
                shown.append(chunk.text)
    except GuardrailViolation:
        return "".join(shown), True
    return "".join(shown), False


@pytest.mark.parametrize("way", ["events", "async", "sync"])
@pytest.mark.parametrize("hook", ["before_model", "after_model", "wrap_model_call", "wrap_tool_call"])
@pytest.mark.parametrize("place", ["before", "after"])
class TestAModelThatOtherMiddlewareCalls:
    @pytest.fixture
    def shown(self, service, way, hook, place):
        def stream(guard, reply):
            other = {place: [asking(Scripted(replies=[reply] * 2), hook)]}
            model = Scripted(replies=[call({"text": "a"})])
            return tokens_of(guarded(model, guard, tools=[echo_tool([], lambda _: "")], **other), way)

        return stream

    @pytest.mark.parametrize("stage", [None, "post"])
    async def test_does_not_stream_what_is_then_blocked(self, shown, stage):
        assert await shown(Guard(judge(), stage=stage), BAD) == ("", True)

    async def test_leaves_the_agents_own_answer_in_the_stream(self, shown):
        assert await shown(Guard(judge()), "hm") == ("done", False)

    async def test_streams_under_a_guard_that_only_logs(self, shown):
        assert "hm" in (await shown(Guard(judge(), LogAction()), "hm"))[0]
