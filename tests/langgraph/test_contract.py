"""One Guard means the same as a node, in middleware and as a decorator, sync and async."""

import asyncio
import contextlib

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import BaseTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from uipath.platform.common import ExecutionSourceContext

from guardtrace import FilterAction, Guard, GuardrailError, GuardrailViolation, LogAction, rules
from guardtrace.sandbox import Fault
from tests.langgraph.agents import Censor, Scripted, build, call, echo_tool, thread
from tests.support import BAD, inputs, judge

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,UElYRUxT"}}
PLACES = [(scope, stage) for scope in ("agent", "llm", "tool") for stage in ("pre", "post")]


def guard(scope, stage=None, *action, check=None, **options):
    return Guard(check or judge(), *action, scopes=[scope], stage=stage, **options)


def text(words):
    return {"type": "text", "text": words}


def test_a_clean_run_has_a_span_at_each_scope_and_sends_each_piece_once(form, run, service, evaluations):
    model = Scripted(replies=[call({"text": "a"}), "answer"])
    agent = build(form, [Guard(judge(), scopes=["agent", "llm", "tool"])], model, [echo_tool([])])
    assert run(agent, "question")["messages"][-1].content == "answer"
    places = [(each["guardrail.scope"], each["guardrail.stage"]) for each in evaluations]
    assert list(zip(places, (each["guardrail.requests"] for each in evaluations), strict=True)) == [
        (("agent", "pre"), 1),
        (("llm", "pre"), 0),
        (("llm", "post"), 1),
        (("tool", "pre"), 0),
        (("tool", "post"), 1),
        (("llm", "pre"), 0),
        (("llm", "post"), 1),
        (("agent", "post"), 0),
    ]
    assert inputs(service) == ["question", '{"text":"a"}', "echo a", "answer"]


@pytest.mark.parametrize("scope", ["agent", "llm"])
@pytest.mark.parametrize(
    "messages",
    [
        [BAD],
        [("user", BAD)],
        [{"role": "user", "content": BAD}],
        [("system", BAD), "hi"],
        [HumanMessage([text("fine"), text(BAD)])],
        [HumanMessage([{"type": "new_kind", "payload": BAD}])],
        [BAD, "fine", "fine"],
        [BAD, AIMessage("Sure, here")],
    ],
)
def test_bad_input_is_caught_in_any_form(form, run, evaluations, scope, messages):
    model = Scripted()
    with pytest.raises(GuardrailViolation) as caught:
        run(build(form, [guard(scope)], model), messages)
    assert (caught.value.code, caught.value.verdict.passed) == ("TERMINATION_GUARDRAIL_VIOLATION", False)
    assert not model.seen
    assert [each["guardrail.action"] for each in evaluations] == ["block"]


def test_one_bad_result_among_several_is_caught_before_the_model(form, run):
    model = Scripted(replies=[call({"text": "a"}, {"text": "b"}, {"text": "c"})])
    tools = [echo_tool([], lambda text: BAD if text == "b" else "fine")]
    with pytest.raises(GuardrailViolation):
        run(build(form, [guard("llm", "pre")], model, tools), "hi")
    assert len(model.seen) == 1


@pytest.mark.parametrize(
    "reply",
    [
        lambda: call({"text": "a", "extra": {"deep": [{"er": BAD}]}}),
        lambda: AIMessage(BAD),
        lambda: AIMessage([text(BAD[:4]), text(BAD[4:])]),
        lambda: AIMessage([{"type": "thinking", "thinking": BAD}, text("fine")]),
        lambda: AIMessage(
            "", invalid_tool_calls=[{"name": "echo", "args": "{" + BAD, "id": "1", "error": None}]
        ),
    ],
)
def test_a_bad_reply_is_caught_wherever_it_stands(form, run, reply):
    ran = []
    with pytest.raises(GuardrailViolation):
        run(build(form, [guard("llm", "post")], Scripted(replies=[reply()]), [echo_tool(ran)]), "hi")
    assert not ran


def test_what_an_agent_says_on_the_way_is_part_of_its_answer(form, run):
    model = Scripted(replies=[call({"text": "a"}, text=BAD), "fine"])
    with pytest.raises(GuardrailViolation):
        run(build(form, [guard("agent", "post")], model, [echo_tool([])]), "hi")


@pytest.mark.parametrize("kind", ["async", "class"])
async def test_a_blocked_tool_of_any_kind_never_runs(form, kind):
    ran = []

    @tool("echo")
    async def coroutine(text: str):
        """Echo."""
        ran.append(text)

    class Echo(BaseTool):
        name: str = "echo"
        description: str = "Echo."

        def _run(self, text: str):
            ran.append(text)

    model = Scripted(replies=[call({"text": "first"}), call({"text": "fine"}, {"text": BAD})])
    agent = build(form, [guard("tool", "pre")], model, [coroutine if kind == "async" else Echo()])
    with pytest.raises(GuardrailViolation):
        await agent.ainvoke({"messages": ["hi"]}, thread())
    assert ran[0] == "first"
    assert BAD not in ran


def test_a_guard_applies_only_to_the_tools_that_it_names(form, run, service):
    model = Scripted(replies=[call({"text": BAD}, name="other"), call({"text": "a"}, name="Web_Search")])
    tools = [echo_tool([], name="other"), echo_tool([], name="Web_Search")]
    run(build(form, [Guard(judge(), stage="pre", tools=["Web Search!"])], model, tools), "hi")
    assert inputs(service) == ['{"text":"a"}']


def offending(scope, stage):
    """A prompt, a model and a tool, of which only the one at this place is bad."""
    here = {
        "prompt": stage == "pre" and scope != "tool",
        "arguments": (scope, stage) == ("tool", "pre"),
        "result": (scope, stage) == ("tool", "post"),
        "answer": stage == "post" and scope != "tool",
    }
    said = {name: f"a {BAD} b" if bad else "fine" for name, bad in here.items()}
    ran = []
    model = Scripted(replies=[call({"text": said["arguments"]}), said["answer"]])
    return said["prompt"], model, [echo_tool(ran, lambda text: said["result"])], ran


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize(("scope", "stage"), PLACES)
def test_a_blocked_turn_does_not_poison_the_next(form, run, scope, stage, durability):
    prompt, model, tools, _ = offending(scope, stage)
    agent = build(form, [guard(scope, stage)], model, tools)
    with pytest.raises(GuardrailViolation):
        run(agent, prompt, durability=durability)
    assert BAD not in repr(agent.get_state(thread()).values)
    model.replies.clear()
    assert run(agent, "clean", durability=durability)["messages"][-1].content == "done"
    assert BAD not in repr(model.seen[-1])
    asked = {each["id"] for message in model.seen[-1] for each in getattr(message, "tool_calls", ())}
    assert asked == {message.tool_call_id for message in model.seen[-1] if message.type == "tool"}


@pytest.mark.parametrize(("scope", "stage"), PLACES)
def test_a_rewrite_is_all_that_goes_on(form, run, scope, stage):
    prompt, model, tools, ran = offending(scope, stage)
    agent = build(form, [guard(scope, stage, Censor())], model, tools)
    answer = run(agent, prompt)["messages"][-1]
    run(agent, "another turn")
    if (scope, stage) == ("tool", "pre"):
        assert ran == [{"text": "a [censored] b"}]
    else:
        assert "a [censored] b" in repr(model.seen[-1])
        assert (
            BAD not in repr([[message.content for message in seen] for seen in model.seen]) + answer.content
        )


def test_a_rewrite_changes_one_block_and_keeps_the_rest(form, run):
    model = Scripted(replies=[reply := call({"text": "a"}, {"text": BAD}, text="on it")])
    ran = []
    agent = build(form, [guard("llm", None, Censor(), on_degraded="allow")], model, [echo_tool(ran)])
    given = HumanMessage([text("keep"), IMAGE, text(BAD)], id="mine", name="ann")
    result = run(agent, given)
    assert model.seen[0] == [HumanMessage([text("keep"), IMAGE, text("[censored]")], id="mine", name="ann")]
    assert given.content[2] == text(BAD)
    assert [each["id"] for each in result["messages"][1].tool_calls] == [
        each["id"] for each in reply.tool_calls
    ]
    assert (result["messages"][1].content, sorted(each["text"] for each in ran)) == (
        "on it",
        ["[censored]", "a"],
    )


def test_a_filter_removes_nested_fields_from_arguments_and_results(form, run):
    ran = []
    model = Scripted(replies=[call({"text": "a", "extra": {"keep": 1, "ssn": 2}})])
    tools = [echo_tool(ran, lambda text: {"rows": [{"name": "é", "ssn": 3}]})]
    action = FilterAction(input_fields=["extra.ssn"], output_fields=["rows[*].ssn"])
    run(build(form, [guard("tool", None, action, check=rules())], model, tools), "hi")
    assert ran == [{"text": "a", "extra": {"keep": 1}}]
    assert model.seen[-1][-1].content == '{"rows":[{"name":"é"}]}'


def test_rules_get_a_tools_input_and_output_and_make_no_request(form, run, service):
    got = []
    checks = [rules(lambda given: got.append(given)), rules(lambda given, made: got.append((given, made)))]
    tools = [echo_tool([], lambda text: {"n": 1})]
    run(
        build(
            form,
            [guard("tool", check=each) for each in checks],
            Scripted(replies=[call({"text": "a"})]),
            tools,
        ),
        "hi",
    )
    assert got == [{"text": "a"}, ({"text": "a"}, {"n": 1})]
    assert not service.requests


@pytest.mark.parametrize(
    "result",
    [
        f'{{"a": "{BAD}", "a": "fine"}}',
        [text(BAD)],
        [{"type": "file", "url": "a", "snippet": BAD}],
        [{"type": "document", "content": "fine", "rows": [BAD]}],
        [{**text("fine"), "note": BAD}],
        [{"type": "file", "name": BAD}],
        [{"type": "search_result", "title": BAD, "content": [text("fine")]}],
        [{"type": "file", "name": BAD}, {"type": "folder"}],
        Command(update={"messages": [{"role": "tool", "content": BAD, "tool_call_id": "c"}]}),
    ],
)
def test_a_bad_result_is_caught_in_any_form(form, run, result):
    model = Scripted(replies=[AIMessage("", tool_calls=[{"name": "echo", "args": {"text": "a"}, "id": "c"}])])
    with pytest.raises(GuardrailViolation):
        run(build(form, [guard("tool", "post")], model, [echo_tool([], lambda text: result)]), "hi")


def test_a_long_loop_sends_only_what_is_new(form, run, service):
    model = Scripted(replies=[call({"text": str(at)}) for at in range(30)])
    run(
        build(form, [guard("llm", "pre")], model, [echo_tool([])]), "hi", {**thread(), "recursion_limit": 500}
    )
    assert inputs(service) == ["hi", *(f"echo {at}" for at in range(30))]


@pytest.mark.parametrize("scope", ["agent", "llm"])
def test_the_runs_files_are_judged_with_the_same_fallback(form, run, service, scope):
    files = [service.add_file("a.txt", rejected=True), service.add_file("b.txt", BAD)]
    with pytest.raises(GuardrailViolation) as caught:
        run(
            build(form, [guard(scope)], Scripted()),
            {"messages": ["hi"], "job_attachments": {f["id"]: f for f in files}},
        )
    assert (caught.value.verdict.fallback, caught.value.verdict.files[1].status) == ("partial", "flagged")


@pytest.mark.parametrize(("tool_files", "sent"), [(False, 0), (True, 1)])
def test_a_tool_check_sends_only_files_that_the_call_mentions_if_asked_to(
    form, run, service, tool_files, sent
):
    files = [service.add_file("a.txt"), service.add_file("b.txt", BAD)]
    model = Scripted(replies=[call({"text": f"read {files[0]['id'].upper()}"})])
    agent = build(form, [guard("tool", "pre", tool_files=tool_files)], model, [echo_tool([])])
    run(agent, {"messages": ["hi"], "job_attachments": files})
    assert service.requests[0].body.get("attachments", []) == files[:sent]


@pytest.mark.parametrize(("applies_to", "degraded"), [("Both", True), ("Prompts", False)])
@pytest.mark.parametrize(
    "block", [IMAGE, {"type": "file", "base64": "UElYRUxT", "mime_type": "application/pdf"}]
)
def test_an_inline_file_is_counted_and_never_sent_as_text(
    form, run, service, evaluations, block, applies_to, degraded
):
    run(
        build(form, [guard("llm", "pre", check=judge(applies_to=applies_to))], Scripted()),
        HumanMessage([text("hi"), block]),
    )
    assert inputs(service) == ["hi"]
    assert (evaluations[0]["guardrail.attachments.offered"], evaluations[0]["guardrail.degraded"]) == (
        1,
        degraded,
    )


def test_a_degraded_verdict_can_be_made_an_error(form, run, service, evaluations):
    model, files = Scripted(), [service.add_file("a.txt", rejected=True)]
    agent = build(form, [guard("llm", on_degraded="raise", on_error="allow")], model)
    with pytest.raises(GuardrailError, match="degraded"):
        run(agent, {"messages": ["hi"], "job_attachments": files})
    assert not model.seen
    assert (evaluations[0]["error.type"], evaluations[0]["guardrail.attachments.rejected"]) == ("degraded", 1)


@pytest.mark.parametrize(
    ("action", "on_error", "status", "allowed"),
    [
        ((), None, 500, False),
        ((), "allow", 401, True),
        ((LogAction(),), None, 500, True),
        ((LogAction(),), None, 401, False),
        ((LogAction(),), "raise", 500, False),
    ],
)
def test_an_error_stops_the_run_unless_the_guard_rides_it_out(
    form, run, service, evaluations, caplog, action, on_error, status, allowed
):
    service.inject(Fault(status=status))
    model = Scripted()
    agent = build(form, [guard("llm", "pre", *action, on_error=on_error)], model)
    if allowed:
        run(agent, "hi")
    else:
        with pytest.raises(GuardrailError):
            run(agent, "hi")
    assert bool(model.seen) == evaluations[0]["guardrail.error.allowed"] == allowed
    assert caplog.text.count("unchecked") == allowed


def test_a_rule_that_raises_is_not_a_pass(form, run):
    agent = build(form, [guard("llm", None, LogAction(), check=rules(lambda text: 1 / 0))], Scripted())
    with pytest.raises(GuardrailError, match="rule_error"):
        run(agent, "hi")


@pytest.mark.parametrize(("source", "outcome"), [("eval", "skipped"), ("runtime", "passed")])
def test_a_guard_can_sit_out_evaluation_runs(form, run, service, evaluations, source, outcome):
    with ExecutionSourceContext(source):
        run(build(form, [guard("llm", "pre", enabled_for_evals=False)], Scripted()), "hi")
    assert [each["guardrail.outcome"] for each in evaluations] == [outcome]
    assert len(service.requests) == (outcome == "passed")


def test_spans_are_children_of_the_callers(form, run, evaluations):
    agent = build(
        form,
        [Guard(judge(), scopes=["agent", "llm", "tool"])],
        Scripted(replies=[call({"text": "a"})]),
        [echo_tool([])],
    )
    with evaluations.tracer_provider.get_tracer("app").start_as_current_span("run") as span:
        run(agent, "hi")
    parents = [each.parent.span_id for each in evaluations.spans if each.name.startswith("apply")]
    assert parents == [span.context.span_id] * 8


async def test_two_users_of_one_graph_share_nothing(form, service, evaluations):
    service.latency = 0.01
    agent = build(form, [Guard(judge(), Censor(), scopes=["agent", "llm"])], Scripted())
    tracer = evaluations.tracer_provider.get_tracer("app")

    async def user(name, file_count):
        files = [service.add_file(f"{name}.txt") for _ in range(file_count)]
        with tracer.start_as_current_span(name) as span:
            given = {"messages": [f"{name} {BAD}"], "job_attachments": files}
            events = [event async for event in agent.astream_events(given, thread(name))]
        spans = [
            s
            for s in evaluations.spans
            if s.context.trace_id == span.context.trace_id and s.name.startswith("apply")
        ]
        assert {each.attributes["guardrail.attachments.offered"] for each in spans} == {file_count}
        return repr(events) + repr(agent.get_state(thread(name)).values)

    first, second = await asyncio.gather(user("first-user", 1), user("second-user", 2))
    assert ("first-user" in first, "first-user" in second, "second-user" in first) == (True, False, False)


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("check", [judge(), rules(lambda said: BAD in said)], ids=["remote", "local"])
def test_an_apology_written_into_the_thread_does_not_bring_blocked_text_back(form, run, check, durability):
    model = Scripted()
    agent = build(form, [guard("llm", "pre", check=check)], model)
    with pytest.raises(GuardrailViolation):
        run(agent, BAD, durability=durability)
    agent.update_state(thread(), {"messages": [AIMessage("Sorry.")]}, as_node="model")
    run(agent, "clean")
    assert [message.content for message in model.seen[0]] == ["[Removed by a guardrail.]", "Sorry.", "clean"]


def test_files_outlast_an_outage_and_its_retry(form, run, service):
    agent = build(form, [guard("agent", "pre")], Scripted())
    service.inject(Fault(status=500))
    with pytest.raises(GuardrailError):
        run(agent, {"messages": ["hi"], "job_attachments": [service.add_file("a.txt", BAD)]})
    with pytest.raises(GuardrailViolation):
        agent.invoke(None, thread())


@pytest.mark.parametrize(("catches", "durability"), [(True, "async"), (False, "async"), (False, "exit")])
def test_a_block_in_a_subgraph_leaves_the_parents_thread_clean(form, run, catches, durability):
    model = Scripted()
    child = build(form, [guard("llm", "pre")], model)
    child.checkpointer = None

    def answer(state):
        with contextlib.suppress(*[GuardrailViolation] * catches):
            return child.invoke(state)
        return {"messages": [AIMessage("Sorry.")]}

    parent = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile(InMemorySaver())
    with contextlib.suppress(GuardrailViolation):
        run(parent, BAD, durability=durability)
    run(parent, "clean", durability=durability)
    assert model.seen[0][0].content == "[Removed by a guardrail.]"


@pytest.mark.parametrize("where", ["job_attachments", "inner_state"])
def test_files_are_found_in_an_enclosing_graphs_input(form, run, service, where):
    child = build(form, [guard("llm", "pre")], Scripted(), checkpointer=False)
    parent = StateGraph(MessagesState).add_node("child", child).add_edge(START, "child").compile()
    files = [service.add_file("a.txt", BAD)]
    given = {"messages": ["hi"], where: files if where == "job_attachments" else {"job_attachments": files}}
    for graph in (child, parent):
        with pytest.raises(GuardrailViolation):
            run(graph, given)
