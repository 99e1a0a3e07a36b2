"""What is particular to `Conversation`. The contract tests cover what it shares with the other forms."""

import asyncio
import json
import subprocess
import sys

import pytest
from openai.types.chat import ChatCompletionMessage

from guardtrace import (
    ConfigError,
    Conversation,
    EscalateAction,
    Guard,
    GuardrailClient,
    GuardrailViolation,
    MaskAction,
    MemoryStore,
    RefuseAction,
    pii,
)
from tests.contract.driver import user
from tests.support import BAD, inputs, judge

pytestmark = pytest.mark.usefixtures("client")
MASK = Guard(pii(["Email"], local=True), MaskAction())


def assistant(content):
    return {"role": "assistant", "content": content}


def test_history_that_has_passed_costs_no_request(service):
    conversation = Conversation(Guard(judge()))
    messages = conversation.check_prompt_sync([user("one")])
    messages += [conversation.check_reply_sync(assistant("two")), user("three")]
    assert conversation.check_prompt_sync(messages) == messages
    assert inputs(service) == ["one", "two", "three"]


def test_only_the_flagged_message_of_a_history_is_replaced():
    given = [user("one"), assistant("two"), user(BAD), assistant("four"), user("five")]
    checked = Conversation(Guard(judge())).check_prompt_sync(given)
    assert checked == [*given[:2], user("[Removed by a guardrail.]"), *given[3:]]
    assert given[2] == user(BAD)


def test_a_refusal_raises_with_its_text():
    with pytest.raises(GuardrailViolation) as caught:
        Conversation(Guard(judge(), RefuseAction("No."))).check_reply_sync(assistant(BAD))
    assert caught.value.refusal == "No."


def test_a_reply_may_be_an_object_of_openais_client():
    reply = ChatCompletionMessage(role="assistant", content="Ask ann@example.com")
    assert Conversation(MASK).check_reply_sync(reply) == assistant("Ask [Email_1]")


def test_a_whole_stream_is_rewritten_before_any_of_it_is_shown():
    pieces = ["Ask ann@", None, "example.com"]
    assert list(Conversation(MASK).check_stream_sync(pieces)) == ["Ask [Email_1]"]


async def test_windows_show_text_while_the_model_writes_and_never_the_flagged_part():
    shown, has_shown = [], asyncio.Event()

    async def pieces():
        for _ in range(10):
            yield "all is well "
        await asyncio.wait_for(has_shown.wait(), 10)
        yield BAD

    async def read():
        async for text in Conversation(Guard(judge(), stream="windows", holdback=20)).check_stream(pieces()):
            shown.append(text)
            has_shown.set()

    with pytest.raises(GuardrailViolation):
        await read()
    assert shown
    assert ("all is well " * 10).startswith("".join(shown))


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_tools_result_is_masked_as_it_returns(is_async):
    async def find(name):
        return {"to": f"{name}@example.com"}

    function = find if is_async else lambda name: {"to": f"{name}@example.com"}
    assert await Conversation(MASK).call_tool("find", {"name": "ann"}, function) == {"to": "[Email_1]"}


def test_a_result_that_a_guard_of_the_prompt_flags_raises_at_once():
    with pytest.raises(GuardrailViolation) as caught:
        Conversation(Guard(judge(), stage="pre")).call_tool_sync("find", {}, lambda: BAD)
    assert (caught.value.scope, caught.value.stage) == ("llm", "pre")


def test_a_tools_exception_keeps_its_type_and_is_masked():
    def find():
        raise LookupError("no ann@example.com")

    with pytest.raises(LookupError, match=r"^no \[Email_1]$"):
        Conversation(MASK).call_tool_sync("find", {}, find)


@pytest.mark.parametrize(
    ("answer", "expected"), [("approve", BAD), ({"action": "edit", "data": {"text": "better"}}, "better")]
)
def test_a_reviewer_approves_or_edits_a_call(answer, expected):
    questions = []
    guard = Guard(judge(), EscalateAction(), stage="pre", scopes=["tool"])
    conversation = Conversation(guard, reviewer=lambda question: questions.append(question) or answer)
    assert conversation.call_tool_sync("echo", {"text": BAD}, lambda text: text) == expected
    assert [(each["tool"], each["data"]) for each in questions] == [("echo", {"text": BAD})]


async def test_a_reviewers_rejection_is_a_refusal():
    async def reviewer(question):
        return {"action": "reject", "message": "Not today."}

    with pytest.raises(GuardrailViolation) as caught:
        await Conversation(Guard(judge(), EscalateAction()), reviewer=reviewer).check_prompt([user(BAD)])
    assert caught.value.refusal == "Not today."


async def test_conversations_at_once_keep_their_placeholders_apart():
    async def talk(number):
        conversation, addresses = Conversation(MASK), [f"{name}{number}@example.com" for name in "aba"]
        return [await conversation.call_tool("echo", {}, lambda each=each: each) for each in addresses]

    assert await asyncio.gather(*map(talk, range(20))) == [["[Email_1]", "[Email_2]", "[Email_1]"]] * 20


async def test_parallel_calls_in_one_conversation_get_different_placeholders():
    conversation = Conversation(MASK)
    calls = [conversation.call_tool("find", {}, lambda at=at: f"a{at}@example.com") for at in range(10)]
    assert len(set(await asyncio.gather(*calls))) == 10


@pytest.mark.parametrize(
    ("use", "says"),
    [
        (lambda each: each.check_prompt_sync("hi"), "a list of messages"),
        (lambda each: each.check_prompt_sync(["hi"]), "a dict with a 'role'"),
        (lambda each: each.check_reply_sync(None), "a dict with a 'role'"),
        (lambda each: list(each.check_stream_sync([b"hi"])), "pieces of text"),
        (lambda each: each.call_tool_sync("echo", json.dumps({}), print), "as a dict"),
        (lambda _: Conversation(MASK, store=MemoryStore()), "give `thread`"),
        (lambda _: Conversation(Guard(judge(), EscalateAction())).check_prompt_sync([user(BAD)]), "reviewer"),
    ],
)
def test_a_mistake_is_named(use, says):
    with pytest.raises(ConfigError, match=says):
        use(Conversation(MASK))


def test_it_loads_no_framework():
    program = """
import sys
from guardtrace import Conversation, Guard, pii
Conversation(Guard(pii(["Email"], local=True))).check_prompt_sync([{"role": "user", "content": "hi"}])
print(*{name.split(".")[0] for name in sys.modules})
"""
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "guardtrace" in (names := loaded.stdout.split())
    assert not [name for name in names if name.startswith(("langchain", "langgraph", "agents"))]


def test_a_reviewers_edit_is_masked_again_when_the_original_comes_back_as_history():
    guards = [MASK, Guard(judge(), EscalateAction(), stage="pre")]
    conversation = Conversation(guards, reviewer=lambda _: {"action": "edit", "data": "Ask ann@example.com"})
    assert conversation.check_prompt_sync([user(BAD)]) == [user("Ask [Email_1]")]
    checked = conversation.check_prompt_sync([user(BAD), assistant("Yes."), user("Thanks.")])
    assert checked[0] == user("Ask [Email_1]")


@pytest.mark.parametrize("field", ["content", "thinking_blocks"])
def test_signed_reasoning_is_dropped_only_if_a_mask_has_changed_it(field):
    blocks = [
        {"type": "thinking", "thinking": each, "signature": "c2ln"} for each in ("Hm.", "ann@example.com")
    ]
    assert Conversation(MASK).check_reply_sync({**assistant("Hi."), field: blocks})[field] == blocks[:1]


def test_a_review_shows_the_first_turn_without_the_system_prompt():
    asked = []
    reviewer = lambda question: asked.append(question["data"]) or "approve"  # noqa: E731
    conversation = Conversation(Guard(judge(), EscalateAction()), reviewer=reviewer)
    conversation.check_prompt_sync([{"role": "system", "content": "Be brief."}, user(BAD)])
    assert asked == [BAD]


@pytest.mark.parametrize("between", [[], [assistant("No.")]], ids=["unanswered", "answered"])
def test_a_rejection_is_stored(service, between):
    store, answers = MemoryStore(), ["reject"]

    def in_a_new_process(messages):
        guard = Guard(judge(), EscalateAction())
        with GuardrailClient(service.url, service.token) as client:
            options = {"client": client, "thread": "t", "store": store, "reviewer": lambda _: answers.pop()}
            return Conversation(guard, **options).check_prompt_sync(messages)

    with pytest.raises(GuardrailViolation):
        in_a_new_process([user(BAD)])
    assert in_a_new_process([user(BAD), *between, user("two")])[0] == user("[Removed by a guardrail.]")


def test_a_system_prompt_gets_a_placeholder_of_its_own_where_a_review_may_come():
    conversation = Conversation([MASK, Guard(judge(), EscalateAction())], reviewer=lambda _: "approve")
    prompt = [{"role": "system", "content": "ann@example.com"}, user("bob@example.com")]
    assert [each["content"] for each in conversation.check_prompt_sync(prompt)] == ["[Email_1]", "[Email_2]"]


def test_a_blocked_turn_of_two_messages_is_blocked_again_when_it_is_retried():
    conversation = Conversation(Guard(judge()))
    for _ in range(2):
        with pytest.raises(GuardrailViolation):
            conversation.check_prompt_sync([user(BAD), user("two")])


def test_a_blocked_turn_is_history_though_each_turn_ends_with_instructions():
    conversation, reminder = Conversation(Guard(judge())), {"role": "developer", "content": "Be brief."}
    with pytest.raises(GuardrailViolation):
        conversation.check_prompt_sync([user(BAD), reminder])
    assert BAD not in repr(conversation.check_prompt_sync([user(BAD), reminder, user("two"), reminder]))
