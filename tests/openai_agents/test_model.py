"""The input and the replies of a guarded agent, and the state of its runs."""

import asyncio
import subprocess
import sys

import pytest
from agents import ModelRetrySettings, ModelSettings, RunConfig, Runner, SQLiteSession
from pydantic import BaseModel

from guardtrace import (
    ConfigError,
    EscalateAction,
    Guard,
    GuardrailClient,
    GuardrailViolation,
    MaskAction,
    MemoryStore,
    RefuseAction,
    pii,
)
from guardtrace.openai_agents import guard_agent
from tests.contract.driver import Tool, call, user
from tests.openai_agents.scripted import Scripted, agent, shown, streamed, tool
from tests.support import BAD, inputs, judge

MASK = Guard(pii(["Email"], local=True), MaskAction())
REFUSE = Guard(judge(), RefuseAction("No."))


class Answer(BaseModel):
    text: str


def test_the_original_agent_stays_unguarded(run):
    guarded = guard_agent(original := agent(), Guard(judge()))
    with pytest.raises(GuardrailViolation):
        run(guarded, BAD)
    assert run(original, BAD).final_output == "done"


@pytest.mark.parametrize(("given", "reply"), [(BAD, "fine"), ("fine", BAD)])
def test_a_refusal_is_the_final_output(run, given, reply):
    assert run(guard_agent(agent(reply), REFUSE), given).final_output == "No."


def test_a_refusal_blocks_a_structured_answer(run):
    with pytest.raises(GuardrailViolation) as caught:
        run(guard_agent(agent(f'{{"text": "{BAD}"}}', output_type=Answer), REFUSE), "hi")
    assert caught.value.refusal == "No."


def test_a_refusal_with_retries_asks_again(run):
    guard = Guard(judge(), RefuseAction("No.", retries=1))
    assert run(guard_agent(agent(BAD, "better"), guard), "hi").final_output == "better"


def test_fixed_instructions_are_not_judged(run, service):
    run(guard_agent(original := agent(instructions=f"Never say {BAD}."), Guard(judge())), "hi")
    assert inputs(service) == ["hi", "done"]
    assert original.model.prompts[0][0] == {"role": "system", "content": f"Never say {BAD}."}


def test_dynamic_instructions_are_judged(run):
    original = agent(instructions=lambda context, _: f"Help {context.context}")
    run(guard_agent(original, MASK), "hi", context="ann@example.com")
    assert original.model.prompts[0][0]["content"] == "Help [Email_1]"


@pytest.mark.parametrize("restarts", [False, True])
def test_what_a_session_kept_of_a_blocked_turn_is_not_sent(run, service, restarts):
    guarded, session = guard_agent(original := agent(), Guard(judge())), SQLiteSession("one")
    with pytest.raises(GuardrailViolation):
        run(guarded, BAD, session=session)
    if restarts:
        guarded = guard_agent(original, Guard(judge()), client=GuardrailClient(service.url, service.token))
    assert run(guarded, "fine", session=session).final_output == "done"
    assert BAD not in repr(original.model.prompts)


def test_a_sessions_history_is_masked_as_it_was_before(run):
    guarded, session = guard_agent(original := agent(), MASK), SQLiteSession("one")
    for given in ("ann@example.com", "bob@example.com, ann@example.com"):
        run(guarded, given, session=session)
    assert [each["content"] for each in original.model.prompts[1]] == [
        "[Email_1]",
        "done",
        "[Email_2], [Email_1]",
    ]


def test_a_retry_policy_does_not_undo_a_block(run):
    settings = ModelSettings(retry=ModelRetrySettings(max_retries=1, policy=lambda _: True))
    with pytest.raises(GuardrailViolation):
        run(guard_agent(agent(BAD, "fine", model_settings=settings), Guard(judge())), "hi")


async def test_a_whole_stream_shows_only_the_rewritten_reply():
    result = await streamed(guard_agent(agent("Ask ann@example.com"), MASK), "hi", events := [])
    assert shown(events) == result.final_output == "Ask [Email_1]"
    assert "example.com" not in repr(events)


async def test_windows_show_text_while_the_model_writes_and_never_the_flagged_part():
    original, events = agent("all is well " * 20 + BAD), []
    original.model.before_the_end = asyncio.Event()
    original.model.replies.insert(0, "all is well " * 20)
    guarded = guard_agent(original, Guard(judge(), stream="windows"))
    result = Runner.run_streamed(guarded, "hi")
    async for event in result.stream_events():
        if event.type == "raw_response_event":
            events.append(event.data)
            original.model.before_the_end.set()
    assert shown(events) == "all is well " * 20
    with pytest.raises(GuardrailViolation):
        await streamed(guarded, "hi", events)
    assert BAD[:4] not in shown(events)


async def test_with_run_in_parallel_the_model_is_called_and_its_reply_is_held():
    guarded = guard_agent(original := agent(), Guard(judge(), stage="pre", run_in_parallel=True))
    with pytest.raises(GuardrailViolation):
        await streamed(guarded, BAD, events := [])
    assert (original.model.prompts, events) == ([[user(BAD)]], [])


async def test_runs_at_once_share_neither_stops_nor_placeholders():
    def reply(prompt):
        is_first = len(prompt) == 1
        return call({"text": prompt[0]["content"].split()[0]}) if is_first else prompt[0]["content"]

    echo = tool(Tool(lambda text: BAD if text == "odd" else "fine"))
    guarded = guard_agent(agent(*[reply] * 40, tools=[echo]), MASK, REFUSE)
    runs = [Runner.run(guarded, f"{'odd' if at % 2 else 'even'} a{at}@example.com") for at in range(20)]
    assert [each.final_output for each in await asyncio.gather(*runs)] == ["even [Email_1]", "No."] * 10


async def test_an_approval_is_stored_for_the_thread_that_the_context_names():
    store, answers, original = MemoryStore(), ["approve", "reject"], agent()

    async def ask(thread, given):
        async with GuardrailClient() as client:
            options = {"thread": lambda run: run.context, "reviewer": lambda _: answers.pop(0)}
            guarded = guard_agent(
                original, Guard(judge(), EscalateAction()), client=client, store=store, **options
            )
            return (await Runner.run(guarded, given, context=thread)).to_input_list()

    history = [*await ask("ann", BAD), user("again")]
    await ask("ann", history)
    await ask("bob", history)
    assert [BAD in repr(prompt) for prompt in original.model.prompts] == [True, True, False]


def test_a_clone_is_guarded_with_its_new_model_and_tools(run):
    guarded = guard_agent(agent(), Guard(judge(), scopes=["tool"]), Guard(judge(), scopes=["agent"]))
    for model in (Scripted(BAD), Scripted(call({"text": BAD}))):
        with pytest.raises(GuardrailViolation):
            run(guarded.clone(model=model, tools=[tool(Tool())]), "hi")


def test_a_guarded_run_inside_an_input_filter_leaves_the_outer_run_its_own_state(run):
    async def summarise(data):
        if data.context == "outer":
            await Runner.run(guarded, "bob@example.com")
        return data.model_data

    guarded = guard_agent(original := agent(), MASK)
    run(guarded, "ann@example.com", context="outer", run_config=RunConfig(call_model_input_filter=summarise))
    assert original.model.prompts == [[user("[Email_1]")]] * 2


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"previous_response_id": "response"}, "pass a session"),
        ({"conversation_id": "conversation"}, "pass a session"),
        ({"run_config": RunConfig(model_settings=ModelSettings(extra_body={"input": BAD}))}, "put that text"),
    ],
)
def test_a_prompt_that_guards_cannot_see_is_an_error(run, options, remedy):
    with pytest.raises(ConfigError, match=remedy):
        run(guard_agent(original := agent(), MASK), "hi", **options)
    assert not original.model.prompts


def test_a_run_configs_model_is_an_error_before_it_is_called(run):
    with pytest.raises(ConfigError, match=r"clone\(model"):
        run(guard_agent(agent(), MASK), "hi", run_config=RunConfig(model=(other := Scripted())))
    assert not other.prompts


def test_without_the_sdk_the_error_names_the_extra():
    program = "import sys; sys.modules['agents'] = None; import guardtrace.openai_agents"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert "guardtrace[openai-agents]" in done.stderr.splitlines()[-1]
