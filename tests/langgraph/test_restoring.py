"""Masks that are undone in LangGraph: in each stream, in what a thread stores, and over workers."""

# ruff: noqa: F811 (fixtures are imported)
import base64

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, wrap_model_call, wrap_tool_call
from langchain.agents.structured_output import ToolStrategy
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel, Field

from guardtrace import (
    ConfigError,
    EscalateAction,
    Finding,
    Guard,
    GuardrailViolation,
    MaskAction,
    custom_check,
    pii,
    rules,
)
from guardtrace.guards.placeholders import forget_conversations
from guardtrace.langgraph import (
    GuardrailMiddleware,
    arestore_thread,
    guardrail,
    guardrail_node,
    restore_thread,
)
from tests.langgraph.agents import FORMS, Scripted, build, call, echo_tool, stored, thread
from tests.langgraph.speakers import (
    DIRECT,
    OPENING,
    ROUTES,
    USAGE,
    Speaker,
    agent_of,
    astream,
    both,
    form,  # noqa: F401
    heard,  # noqa: F401
    last_message,
    tokens,
    tool_call,
)
from tests.support import MASK_KEY, inputs, judge

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|experimental|v3)")
ANN, BOB = "ann@example.com", "bob@example.com"
LONG = OPENING * 3
"""Long enough that some window releases its first words, wherever the windows end."""
HELLO = {"messages": [f"I am {ANN}"]}


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("GUARDTRACE_MASK_KEY", MASK_KEY)


def emails(tools=(), answer="user", **options):
    return Guard(pii(["Email"], local=True), MaskAction(tools, answer), **options)


def agent_with(guards, *replies, tools=(), after=(), saver=None, **options):
    middleware = [GuardrailMiddleware(*guards), *after]
    model = Scripted(replies=list(replies))
    return create_agent(model, tools, middleware=middleware, checkpointer=saver or InMemorySaver(), **options)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("options", [{"stage": "pre"}, {}, {"stream": "windows"}], ids=str)
async def test_every_stream_of_an_agent_is_restored(route, options, form, heard):
    text = f"Hi [Email_1]! {OPENING}[Email_7], https://x.example/[Email_1] and [Email_1]"
    agent = agent_of(form, [emails(**options)], Speaker(scripts=[tokens(text, 3)], streaming=True))
    await route(agent, heard, HELLO)
    restored = f"Hi {ANN}! {OPENING}[Email_7], https://x.example/[Email_1] and {ANN}"
    assert heard.text == restored
    assert last_message(agent).text == (restored if form == "decorator" else text)
    assert last_message(agent).usage_metadata == USAGE


@pytest.mark.parametrize("route", DIRECT)
async def test_every_stream_of_a_decorated_model_is_restored(route, heard):
    model = guardrail(emails(stage="pre"))(
        Speaker(scripts=[tokens("Hi [Email_1], [1] [", 2)], streaming=True)
    )
    await route(model, heard, f"I am {ANN}")
    assert heard.text == f"Hi {ANN}, [1] ["


@both
async def test_a_split_placeholder_holds_back_nothing_before_or_after_it(route, form, heard):
    script = [
        "Hi [Em",
        lambda: heard.text == "Hi ",
        "ail_1] and",
        lambda: heard.text == f"Hi {ANN} and",
        " bye",
    ]
    await route(
        agent_of(form, [emails(stage="pre")], Speaker(scripts=[script], streaming=True)), heard, HELLO
    )
    assert heard.text == f"Hi {ANN} and bye"


@both
@pytest.mark.parametrize("form", ["llm", "decorator"])
async def test_a_mask_streams_in_windows_and_the_judge_after_it_sees_no_value(route, form, heard, service):
    guards = [emails(), Guard(judge(), stage="post", stream="windows")]
    script = [*tokens(f"Ask {BOB} for [Email_1]. {LONG}"), lambda: ANN in heard.text, *tokens(f"Or {BOB}")]
    agent = agent_of(
        form, guards, Speaker(scripts=[[*script, tool_call(BOB)]], streaming=True), [echo_tool(ran := [])]
    )
    await route(agent, heard, HELLO)
    assert heard.text == f"Ask [Email_2] for {ANN}. {LONG}Or [Email_2]done"
    assert ran == [{"text": "[Email_2]"}]
    assert BOB not in repr(heard.all) + stored(agent.checkpointer)
    assert "@" not in repr(inputs(service))


@both
async def test_a_masked_stream_of_blocks_adds_up_to_the_stored_message(route, heard):
    def blocks(kind, text, index):
        return [AIMessageChunk([{"type": kind, kind: each, "index": index}]) for each in tokens(text)]

    script = [*blocks("text", f"{BOB} {LONG}", 0), lambda: heard.text, *blocks("text", f"Bye {BOB}", 1)]
    agent = agent_of(
        "llm", [emails(answer="none", stream="windows")], Speaker(scripts=[script], streaming=True)
    )
    await route(agent, heard)
    assert [block["text"] for block in last_message(agent).content] == [
        f"[Email_1] {LONG}",
        "Bye [Email_1]",
    ]
    assert heard.text == last_message(agent).text


@both
async def test_a_value_found_in_text_that_has_gone_out_blocks(route, heard):
    check = custom_check(lambda text: [Finding("Secret", 0, 4)] if "the secret" in text else [])
    script = [*tokens(OPENING), lambda: heard.text, "That was the secret."]
    guard = Guard(check, MaskAction(), stage="post", stream="windows")
    with pytest.raises(GuardrailViolation, match="raise `holdback`"):
        await route(agent_of("llm", [guard], Speaker(scripts=[script], streaming=True)), heard)


@pytest.mark.parametrize("size", [1, 3, 7])
async def test_a_window_ends_neither_in_a_word_nor_in_a_link(size, heard, service):
    links = 'https://docs.example.com/a and <a href="//docs.example.com/a b c d e f g h">x</a>'
    text = f"{OPENING[:45]} {links} {OPENING * 3}"
    guard = Guard(judge(), stage="post", stream="windows", holdback=45)
    steps = [
        step
        for each in tokens(text, size)
        for step in (each, iter([False, True]).__next__)[: 1 + (" " in each)]
    ]
    async for chunk in guardrail(guard)(Speaker(scripts=[steps], streaming=True)).astream("hi"):
        heard.message(chunk)
    *windows, whole = sorted(inputs(service), key=len)
    assert heard.text == whole == text
    assert len(windows) >= 2
    assert all(each.endswith(" ") and each.count('"') % 2 == 0 for each in windows)


def test_a_thread_stores_no_clear_value_and_is_shown_with_them():
    replies = [call({"text": "[Email_1]"}), "[Email_1] and [Email_2]"]
    agent = agent_with(
        [emails(["echo"], "all")], *replies, tools=[echo_tool([], lambda text: f"{text} {BOB}")]
    )
    assert agent.invoke(HELLO, thread(), durability="exit")["messages"][-1].text == f"{ANN} and {BOB}"
    assert "example.com" not in stored(agent.checkpointer)
    assert "'masks': {'" not in stored(agent.checkpointer)
    forget_conversations()
    assert restore_thread(agent, thread())["messages"][-1].text == f"{ANN} and [Email_2]"
    everything = restore_thread(agent, thread(), "all")["messages"]
    assert [each.text for each in everything] == [f"I am {ANN}", "", f"{ANN} {BOB}", f"{ANN} and {BOB}"]
    assert everything[1].tool_calls[0]["args"] == {"text": ANN}
    assert restore_thread(agent, thread("other")) == {}


async def test_an_async_checkpointer_shows_a_thread_too():
    agent = agent_with([emails()], "Hi [Email_1]")
    await agent.ainvoke(HELLO, thread())
    assert (await arestore_thread(agent, thread()))["messages"][-1].text == f"Hi {ANN}"


def test_the_same_thread_id_in_another_checkpointer_gets_no_value():
    agent_with([emails()]).invoke(HELLO, thread())
    assert (
        agent_with([emails()], "[Email_1]").invoke({"messages": ["hi"]}, thread())["messages"][-1].text
        == "[Email_1]"
    )


@pytest.mark.parametrize("form", FORMS)
def test_restoring_from_a_checkpointer_needs_a_key(form, monkeypatch):
    monkeypatch.delenv("GUARDTRACE_MASK_KEY")
    with pytest.raises(ConfigError, match="set GUARDTRACE_MASK_KEY"):
        build(form, [emails(scopes=["llm"])], model := Scripted()).invoke({"messages": ["hi"]}, thread())
    assert not model.seen


def test_without_a_checkpointer_the_result_can_be_sent_again(monkeypatch):
    monkeypatch.delenv("GUARDTRACE_MASK_KEY")
    model = Scripted(replies=[call({"text": "[Email_1]"}), "Done.", call({"text": "[Email_1]"})])
    agent = create_agent(model, [echo_tool(ran := [])], middleware=[GuardrailMiddleware(emails(["echo"]))])
    agent.invoke({"messages": [*agent.invoke(HELLO)["messages"], "Again"]})
    assert ran == [{"text": ANN}] * 2
    assert ANN not in repr(model.seen)


def test_a_reviewer_sees_what_the_tool_will_receive_and_an_edit_reaches_no_judge(service):
    review = Guard(
        rules(lambda given: "edited" not in given["text"]), EscalateAction(), tools=["echo"], stage="pre"
    )
    guards = [emails(["echo"]), Guard(judge(), scopes=["tool"]), review]
    agent = agent_with(guards, call({"text": "[Email_1]"}), tools=[echo_tool(ran := [])])
    assert agent.invoke(HELLO, thread())["__interrupt__"][0].value["data"] == {"text": ANN}
    forget_conversations()
    agent.invoke(Command(resume={"action": "edit", "data": {"text": f"edited {ANN}"}}), thread())
    assert ran == [{"text": f"edited {ANN}"}]
    assert ANN not in repr(inputs(service))


def test_other_middleware_and_a_summariser_see_only_placeholders():
    replies, summariser = [], Scripted()

    @wrap_model_call
    def watch(request, handler):
        replies.append(response := handler(request))
        return response

    summary = SummarizationMiddleware(summariser, trigger=("messages", 3), keep=("messages", 1))
    agent = agent_with([emails()], "Hi [Email_1]", "Still [Email_1]", after=[watch, summary])
    for given, answer in ((HELLO, f"Hi {ANN}"), ({"messages": ["Who?"]}, f"Still {ANN}")):
        chunks = agent.stream(given, thread(), stream_mode="messages")
        assert "".join(chunk.text for chunk, about in chunks if about["langgraph_node"] == "model") == answer
    assert summariser.seen
    assert ANN not in repr([replies, summariser.seen])


def test_a_call_that_is_changed_after_restoring_does_not_run():
    @wrap_tool_call
    def edit(request, handler):
        return handler(
            request.override(
                tool_call={**request.tool_call, "args": {"text": f"{request.tool_call['args']}"}}
            )
        )

    agent = agent_with(
        [emails(["echo"])], call({"text": "[Email_1]"}), tools=[echo_tool(ran := [])], after=[edit]
    )
    with pytest.raises(ConfigError, match="before the guards"):
        agent.invoke(HELLO, thread())
    assert not ran


def test_a_tool_s_error_that_quotes_a_value_is_masked():
    def fail(text):
        raise LookupError(f"no {text}")

    agent = agent_with(
        [emails(["echo"], scopes=["agent"])], call({"text": "[Email_1]"}), tools=[echo_tool([], fail)]
    )
    with pytest.raises(LookupError, match=r"no \[Email_1\]"):
        agent.invoke(HELLO, thread())


def test_a_misspelt_tool_is_an_error():
    with pytest.raises(ConfigError, match="names the tool 'echoo'"):
        agent_with([emails(["echoo"])], tools=[echo_tool([])]).invoke(HELLO, thread())


@pytest.mark.parametrize("has_middleware", [True, False])
def test_a_subagent_restores_in_named_tools_but_not_in_its_answer(has_middleware):
    guard, answers = emails(["echo"]), []
    inner = create_agent(
        Scripted(replies=[call({"text": "[Email_1]"}), "Sent to [Email_1]"]),
        [echo_tool(ran := [])],
        middleware=[GuardrailMiddleware(guard)] * has_middleware,
    )

    @tool
    def delegate(text: str):
        """Delegate."""
        answers.append(inner.invoke({"messages": [text]})["messages"][-1].text)
        return answers[-1]

    agent = agent_with([guard], call({"text": "[Email_1]"}, name="delegate"), tools=[delegate])
    if has_middleware:
        agent.invoke(HELLO, thread())
        assert (ran, answers) == ([{"text": ANN}], ["Sent to [Email_1]"])
    else:
        with pytest.raises(ConfigError, match="give the subagent the middleware"):
            agent.invoke(HELLO, thread())
        assert not ran


class Contact(BaseModel):
    email: str


def test_a_structured_answer_is_restored():
    reply = call({"email": "[Email_1]"}, name="Contact")
    agent = agent_with([emails()], reply, response_format=ToolStrategy(Contact))
    assert agent.invoke(HELLO, thread())["structured_response"] == Contact(email=ANN)
    assert agent.get_state(thread()).values["structured_response"] == Contact(email="[Email_1]")


def test_a_decorated_model_restores_a_structured_answer():
    class Binding(Scripted):
        def bind_tools(self, tools, **options):
            return self.bind(**options)

    model = guardrail(emails())(Binding(replies=[call({"email": "[Email_1]"}, name="Contact")]))
    assert model.with_structured_output(Contact).invoke(f"I am {ANN}") == Contact(email=ANN)


def test_a_cached_reply_gets_the_values_of_the_conversation_that_asks():
    model = guardrail(emails())(Scripted(replies=["Hi [Email_1]"] * 2, cache=InMemoryCache()))
    assert [model.invoke(f"I am {each}").text for each in (ANN, BOB)] == [f"Hi {ANN}", f"Hi {BOB}"]


@pytest.mark.parametrize("stage", [None, "pre"])
def test_a_decorated_graph_restores_its_output_after_its_judge(stage, service):
    plain = create_agent(Scripted(replies=["Hi [Email_1]"] * 2), checkpointer=InMemorySaver())
    agent = guardrail(emails(stage=stage))(guardrail(judge())(plain))
    assert agent.invoke(HELLO, thread(), durability="exit")["messages"][-1].text == f"Hi {ANN}"
    chunks = agent.stream({"messages": ["Again"]}, thread(), stream_mode="messages")
    assert "".join(chunk.text for chunk, _ in chunks) == f"Hi {ANN}"
    assert ANN not in repr(inputs(service)) + stored(plain.checkpointer)


def test_a_post_node_restores_a_resumed_run_s_output():
    graph = StateGraph(MessagesState).add_edge(START, "pre")
    graph.add_sequence(
        [
            ("pre", guardrail_node(emails())),
            ("model", lambda state: {"messages": [AIMessage("Hi [Email_1]")]}),
            ("post", guardrail_node(emails(), stage="post")),
        ]
    )
    agent = graph.compile(InMemorySaver(), interrupt_before=["post"])
    agent.invoke(HELLO, thread())
    assert agent.invoke(None, thread())["messages"][-1].text == f"Hi {ANN}"
    assert [each.text for each in agent.get_state(thread()).values["messages"]] == [
        "I am [Email_1]",
        "Hi [Email_1]",
    ]


def test_a_document_that_the_service_flags_gives_way_to_its_masked_text():
    page = base64.b64encode(f"<p>Write to {ANN}</p>".encode()).decode()
    content = [
        {"type": "text", "text": f"From {BOB}"},
        {"type": "file", "base64": page, "mime_type": "text/html"},
    ]
    model = Scripted()
    guard = Guard(pii(["Email"]), MaskAction(), scopes=["llm"])
    build("middleware", [guard], model).invoke({"messages": [("user", content)]}, thread())
    assert model.seen[0][0].text.startswith(
        "From [Email_1][The text of an attached file.]\nWrite to [Email_2]"
    )


@both
async def test_the_stored_reply_is_whole_when_langchain_converts_the_chunks(route, heard):
    text = "Hello [Email_1], your order is on its way."
    model = Speaker(scripts=[tokens(text, 3)], streaming=True, output_version="v1")
    await route(agent := agent_of("llm", [emails(stage="pre")], model), heard, HELLO)
    assert heard.text == text.replace("[Email_1]", ANN)
    assert last_message(agent).text == text


@both
async def test_masked_windows_keep_the_id_that_the_provider_gave_first(route, heard):
    script = [AIMessageChunk("", id="provider"), *tokens(OPENING), lambda: heard.text, "Bye"]
    await route(agent_of("llm", [emails(stream="windows")], Speaker(scripts=[script], streaming=True)), heard)
    assert heard.chunks[0].id == "provider"


def test_a_refused_call_stays_refused_when_a_parallel_call_pauses_the_step():
    review = Guard(
        rules(lambda given: given["text"] == "risky"), EscalateAction(), tools=["echo"], stage="pre"
    )
    model = Scripted(replies=[call({"text": "[Email_9]"}, {"text": "risky"})])
    guards = [emails(["echo"], scopes=["llm", "tool"]), review]
    agent = build("decorator", guards, model, [echo_tool(ran := [])])
    agent.invoke(HELLO, thread() | {"max_concurrency": 1})
    agent.invoke(Command(resume="approve"), thread())
    assert ran == [{"text": "risky"}]
    assert model.seen[-1][2].text.startswith("The tool was not run")


@pytest.mark.parametrize("options", [{"stage": "pre"}, {}, {"stream": "windows"}], ids=str)
async def test_a_value_stays_in_the_block_that_cites_it(options, heard):
    texts = [f"{OPENING}It is ", "[Email_1]", ". Nobody else."]
    script = [
        AIMessageChunk([{"type": "text", "text": each, "index": at}])
        for at, text in enumerate(texts)
        for each in tokens(text)
    ]
    model = guardrail(emails(**options))(Speaker(scripts=[script]))
    whole = model.invoke(f"I am {ANN}")
    await astream(guardrail(emails(**options))(Speaker(scripts=[script])), heard, f"I am {ANN}")
    for reply in (whole, heard.chunks[0] + heard.chunks[1:]):
        assert [block["text"] for block in reply.content] == [texts[0], ANN, texts[2]]


def test_a_value_from_the_agent_s_instructions_is_restored_with_all():
    agent = agent_with([emails(answer="all")], f"Write to {BOB}", system_prompt=f"Our address is {BOB}.")
    assert agent.invoke(HELLO, thread())["messages"][-1].text == f"Write to {BOB}"


def test_a_schema_that_rejects_placeholders_is_an_error_and_no_endless_loop():
    class Strict(BaseModel):
        email: str = Field(pattern="@")

    replies = [call({"email": "[Email_1]"}, name="Strict") for _ in range(4)]
    with pytest.raises(ConfigError, match="plain string"):
        agent_with([emails()], *replies, response_format=ToolStrategy(Strict)).invoke(HELLO, thread())


def test_a_model_and_a_tool_share_a_mask_outside_any_graph():
    guard = emails(["echo"], stream="windows")
    model = guardrail(guard)(Scripted(replies=[call({"text": "[Email_1]"}), "Sent to [Email_1]"]))
    messages = [f"I am {ANN}"]
    messages.append(reply := model.invoke(messages, thread()))
    messages.append(guardrail(guard)(echo_tool(ran := [])).invoke(reply.tool_calls[0], thread()))
    assert model.invoke(messages, thread()).text == f"Sent to {ANN}"
    assert ran == [{"text": ANN}]
