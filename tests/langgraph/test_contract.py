"""One Guard means the same for a graph's state and checkpoints as a node, in middleware and as a decorator.

What holds for an agent of any framework is in tests/contract.
"""

import asyncio
import contextlib

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import BaseTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from guardtrace import Guard, GuardrailError, GuardrailViolation, rules
from guardtrace.sandbox import Fault
from tests.contract.driver import text
from tests.contract.places import IMAGE, PLACES, bad_only_at, guard
from tests.langgraph.agents import Censor, Scripted, build, call, echo_tool, thread
from tests.support import BAD, inputs, judge


def test_a_clean_runs_spans_follow_the_graphs_steps(form, run, evaluations):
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


@pytest.mark.parametrize("scope", ["agent", "llm"])
@pytest.mark.parametrize(
    "message", [BAD, ("user", BAD), HumanMessage(BAD)], ids=["string", "tuple", "object"]
)
def test_bad_input_is_caught_in_each_of_langchains_spellings(form, run, scope, message):
    with pytest.raises(GuardrailViolation):
        run(build(form, [guard(scope)], model := Scripted()), message)
    assert not model.seen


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


def offending(scope, stage):
    """A prompt, a model and a tool, of which only the one at this place is bad."""
    said, ran = bad_only_at(scope, stage), []
    model = Scripted(replies=[call({"text": said["arguments"]}), said["answer"]])
    return said["prompt"], model, [echo_tool(ran, lambda text: said["result"])], ran


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize(("scope", "stage"), PLACES)
def test_a_blocked_turn_leaves_the_thread_under_either_durability(form, run, scope, stage, durability):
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


def test_a_rewritten_message_keeps_its_id_and_name(form, run):
    agent = build(form, [guard("llm", None, Censor(), on_degraded="allow")], model := Scripted())
    run(agent, given := HumanMessage([IMAGE, text(BAD)], id="mine", name="ann"))
    assert model.seen[0] == [HumanMessage([IMAGE, text("[censored]")], id="mine", name="ann")]
    assert given.content[1] == text(BAD)


def test_a_bad_result_in_a_command_is_caught(form, run):
    result = Command(update={"messages": [{"role": "tool", "content": BAD, "tool_call_id": "c"}]})
    model = Scripted(replies=[AIMessage("", tool_calls=[{"name": "echo", "args": {"text": "a"}, "id": "c"}])])
    with pytest.raises(GuardrailViolation):
        run(build(form, [guard("tool", "post")], model, [echo_tool([], lambda text: result)]), "hi")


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


def test_a_file_in_langchains_spelling_is_counted_and_never_sent_as_text(form, run, service, evaluations):
    block = {"type": "file", "base64": "UElYRUxT", "mime_type": "application/pdf"}
    run(build(form, [guard("llm", "pre")], Scripted()), HumanMessage([text("hi"), block]))
    assert inputs(service) == ["hi"]
    assert (evaluations[0]["guardrail.attachments.offered"], evaluations[0]["guardrail.degraded"]) == (
        1,
        True,
    )


def test_a_degraded_verdict_can_be_made_an_error(form, run, service, evaluations):
    model, files = Scripted(), [service.add_file("a.txt", rejected=True)]
    agent = build(form, [guard("llm", on_degraded="raise", on_error="allow")], model)
    with pytest.raises(GuardrailError, match="degraded"):
        run(agent, {"messages": ["hi"], "job_attachments": files})
    assert not model.seen
    assert (evaluations[0]["error.type"], evaluations[0]["guardrail.attachments.rejected"]) == ("degraded", 1)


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
