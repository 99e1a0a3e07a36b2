"""With stream="windows", an answer streams while it is judged."""

# ruff: noqa: F811 (fixtures are imported)
import asyncio
import contextlib
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, ModelRetryMiddleware
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel, FakeMessagesListChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

from guardtrace import (
    ConfigError,
    EscalateAction,
    Guard,
    GuardrailError,
    GuardrailViolation,
    LogAction,
    RefuseAction,
    custom_check,
    llm_judge,
    pii,
    rules,
)
from guardtrace.langgraph import GuardrailMiddleware, guardrail, guardrail_node
from guardtrace.sandbox import Fault
from tests.checks.models import Judge
from tests.langgraph.agents import Censor, echo_tool, stored, thread
from tests.langgraph.received import until
from tests.langgraph.speakers import (
    DIRECT,
    GIVEN,
    OPENING,
    ROUTES,
    USAGE,
    Heard,
    Speaker,
    agent_of,
    astream,
    async_text_deltas,
    both,
    endless,
    form,  # noqa: F401
    heard,  # noqa: F401
    hold,
    last_message,
    nothing_left_behind,  # noqa: F401
    stream,
    text_deltas,
    tokens,
    tool_call,
    windows,
)
from tests.support import BAD, inputs, judge

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(beta|experimental|v3)"),
    pytest.mark.usefixtures("nothing_left_behind"),
]
directly = pytest.mark.parametrize("route", [stream, astream])
FLAGGED = f"ÆØÅ {BAD} {OPENING}"
"""Its first letter stands for all of it."""


def speaker(heard, *rest, **fields):
    """A model that goes on only once the reader has some of its opening."""
    steps = (tokens(each) if isinstance(each, str) else each for each in rest)
    return Speaker(scripts=[itertools.chain([OPENING, heard.anything], *steps)], **fields)


def outcomes(evaluations):
    return [(each["guardrail.subject"], each["guardrail.outcome"]) for each in evaluations]


@pytest.mark.parametrize("route", ROUTES)
class TestInAnAgent:
    async def test_an_answer_streams_early_and_adds_up_to_the_stored_message(
        self, form, route, heard, service, evaluations
    ):
        agent = agent_of(form, [windows()], speaker(heard, "The end."))
        await route(agent, heard)
        message = last_message(agent)
        assert heard.text == message.text == f"{OPENING}The end."
        assert message.usage_metadata.items() >= USAGE.items()
        assert inputs(service) == [OPENING, message.text]
        assert outcomes(evaluations) == [("window", "passed"), ("turn", "passed")]
        if heard.chunks:
            assert {chunk.id for chunk in heard.chunks} == {message.id}
            assert (heard.chunks[0] + heard.chunks[1:]).usage_metadata == USAGE

    async def test_a_violation_stops_the_model_and_nothing_of_the_answer_is_stored(self, form, route, heard):
        agent = agent_of(form, [windows()], model := speaker(heard, FLAGGED, endless()))
        with pytest.raises(GuardrailViolation):
            await route(agent, heard)
        await until(lambda: model.log == ["started", "closed"])
        assert OPENING.startswith(heard.text)
        assert "Æ" not in repr(heard.all)
        assert "Line" not in stored(agent.checkpointer)

    async def test_the_last_check_covers_what_no_window_did(self, form, route, heard, evaluations):
        agent = agent_of(form, [windows()], speaker(heard, f"Æ {BAD}"))
        with pytest.raises(GuardrailViolation):
            await route(agent, heard)
        assert outcomes(evaluations) == [("window", "passed"), ("turn", "violated")]
        assert "Æ" not in repr(heard.all)
        assert "Line" not in stored(agent.checkpointer)

    async def test_a_refusal_is_a_message_of_its_own(self, form, route, heard):
        agent = agent_of(form, [windows(RefuseAction("No."))], speaker(heard, FLAGGED, endless()))
        await route(agent, heard)
        message = last_message(agent)
        assert (message.text, message.response_metadata["guardtrace"]) == ("No.", {"refused": "Judge"})
        assert heard.text.endswith("No.")
        assert OPENING.startswith(heard.text.removesuffix("No."))
        assert "Line" not in stored(agent.checkpointer)
        if heard.chunks:
            own = [chunk for chunk in heard.chunks if chunk.id == message.id]
            assert "".join(chunk.text for chunk in own) == "No."
            assert own[0].response_metadata["guardtrace"] == {"refused": "Judge"}


@pytest.mark.parametrize("route", DIRECT)
class TestOnAModelByItself:
    async def test_an_answer_streams_early(self, route, heard, service):
        await route(guardrail(windows())(speaker(heard, "The end.")), heard)
        assert inputs(service) == [OPENING, heard.text] == [OPENING, f"{OPENING}The end."]

    async def test_a_violation_stops_the_model(self, route, heard):
        model = speaker(heard, FLAGGED, endless())
        with pytest.raises(GuardrailViolation):
            await route(guardrail(windows())(model), heard)
        await until(lambda: model.log == ["started", "closed"])
        assert OPENING.startswith(heard.text)


@directly
async def test_a_refusal_follows_the_text_of_a_models_stream(route, heard):
    await route(guardrail(windows(RefuseAction("No.")))(speaker(heard, FLAGGED, endless())), heard)
    *text, refusal = heard.chunks
    assert (refusal.text, refusal.response_metadata["guardtrace"]) == ("No.", {"refused": "Judge"})
    assert refusal.id not in {None, *(chunk.id for chunk in text)}


@pytest.mark.parametrize("route", [text_deltas, async_text_deltas])
async def test_a_stream_of_one_message_takes_a_refusal_only_before_it_has_begun(route, heard):
    refusing = guardrail(windows(RefuseAction("No.")))
    with pytest.raises(GuardrailViolation):
        await route(refusing(speaker(heard, FLAGGED, endless())), heard)
    await route(refusing(Speaker(scripts=[[FLAGGED]], require_finish_signal=True)), heard := Heard())
    assert heard.text == "No."


@both
async def test_a_stream_that_breaks_off_is_the_error_that_it_is_without_the_guard(form, route, heard):
    class Strict(Speaker):
        def _requires_finish_signal(self):
            return True

    with pytest.raises(Exception, match="without a finish signal"):
        await route(agent_of(form, [windows()], Strict()), heard)


@directly
async def test_a_class_that_streams_in_its_own_way(route, heard):
    class Own(Speaker):
        def stream(self, input, config=None, **options):
            yield from (chunk.message for chunk in Speaker._stream(self, []))

        async def astream(self, input, config=None, **options):
            async for chunk in Speaker._astream(self, []):
                yield chunk.message

    model = Own(scripts=speaker(heard, FLAGGED, endless()).scripts)
    with pytest.raises(GuardrailViolation):
        await route(guardrail(windows())(model), heard)
    await until(lambda: model.log == ["started", "closed"])
    assert OPENING.startswith(heard.text)


@both
async def test_a_structured_answer_waits_for_the_last_check_at_agent_scope(route, heard):
    schema = {"title": "echo", "type": "object", "properties": {"text": {"type": "string"}}}
    middleware = GuardrailMiddleware(windows(scopes=["agent"]))
    agent = create_agent(speaker(heard, [tool_call(BAD)]), response_format=schema, middleware=[middleware])
    with pytest.raises(GuardrailViolation):
        await route(agent, heard)
    assert BAD not in repr(heard.all)


@directly
async def test_a_decorated_factory_makes_models_that_stream_early(route, heard):
    await route(guardrail(windows())(lambda: speaker(heard, "!"))(), heard)
    assert heard.text == f"{OPENING}!"


@both
async def test_requests_overlap_and_a_later_verdict_releases_the_text(route, heard, service):
    hold(service, heard.anything, when=lambda text: text == OPENING)
    script = [OPENING, lambda: service.requests, OPENING, heard.anything]
    await route(agent_of("llm", [windows()], Speaker(scripts=[script])), heard)
    assert heard.text == OPENING * 2


@both
@pytest.mark.parametrize("form", ["llm", "decorator"])
async def test_a_tool_call_waits_for_the_last_check(form, route, heard, monkeypatch):
    monkeypatch.setattr("guardtrace.conversation.schedule._SLOWEST", 1e9)
    script = [OPENING, tool_call(BAD), OPENING, lambda: heard.text == OPENING]
    agent = agent_of(form, [windows()], Speaker(scripts=[script]), [echo_tool(ran := [])])
    with pytest.raises(GuardrailViolation):
        await route(agent, heard)
    assert (heard.text, ran) == (OPENING, [])
    assert BAD not in repr(heard.all)


@pytest.mark.parametrize("route", ROUTES)
async def test_a_clean_tool_call_runs_and_the_next_reply_is_not_judged_twice(form, route, heard, service):
    agent = agent_of(form, [windows(stage=None)], speaker(heard, [tool_call("a")]), [echo_tool(ran := [])])
    await route(agent, heard)
    assert (ran, heard.text) == ([{"text": "a"}], f"{OPENING}done")
    assert len(inputs(service)) == (3 if form == "agent" else 5)


@both
@pytest.mark.parametrize(
    ("check", "secret"),
    [
        (lambda: custom_check(lambda text: BAD in text), BAD),
        (lambda: rules(lambda prompt, answer: prompt == "hi" and BAD in answer), BAD),
        (lambda: pii(["Email"], local=True), "ann@example.com"),
        (lambda: llm_judge("No magic words.", model=Judge()), BAD),
    ],
    ids=["function", "rules", "pii", "model"],
)
async def test_checks_that_need_no_service(form, route, heard, check, secret):
    model = speaker(heard, f"Æ {secret} {OPENING}", endless())
    with pytest.raises(GuardrailViolation):
        await route(agent_of(form, [windows(check=check())], model), heard)
    assert OPENING.startswith(heard.text)


@both
class TestSeveralGuards:
    async def test_text_waits_for_each_of_them(self, form, route, heard, service):
        asked = []
        local = windows(check=custom_check(lambda text: bool(asked.append(text))), holdback=0)
        hold(service, lambda: asked)
        model = Speaker(scripts=[itertools.chain([f"{OPENING}{BAD} "], endless())])
        with pytest.raises(GuardrailViolation):
            await route(agent_of(form, [local, windows()], model), heard)
        assert asked
        assert heard.text == ""

    async def test_one_that_wants_the_answer_whole_wins(self, form, route, heard, service):
        other = Guard(judge(name="Other"), stage="post")
        script = [OPENING, *itertools.islice(endless(), 6)]
        await route(agent_of(form, [windows(), other], Speaker(scripts=[script])), heard)
        assert inputs(service) == [heard.text] * 2 == [f"{OPENING} on on on"] * 2

    @pytest.mark.parametrize("options", [{"action": LogAction()}, {"mode": "shadow"}], ids=["log", "shadow"])
    async def test_one_that_stops_nothing_judges_the_answer_once(
        self, form, route, heard, evaluations, options
    ):
        other = Guard(custom_check(lambda text: True, name="Other"), stage="post", **options)
        await route(agent_of(form, [other, windows()], speaker(heard, "The end.")), heard)
        await until(lambda: len(evaluations) == 3)
        assert sorted(outcomes(evaluations)) == [
            ("turn", "passed"),
            ("turn", "violated"),
            ("window", "passed"),
        ]


@both
async def test_guards_at_both_scopes_judge_each_window(route, heard, service):
    guards = [windows(scopes=["llm"]), windows(check=judge(name="Other"), scopes=["agent"])]
    await route(create_agent(speaker(heard, "!"), middleware=[GuardrailMiddleware(*guards)]), heard)
    assert inputs(service) == [OPENING] * 2 + [f"{OPENING}!"] * 2


@both
async def test_a_decorated_model_under_middleware_passes_both(route, heard):
    inner = guardrail(windows(holdback=0))(speaker(heard, FLAGGED, endless()))
    outer = windows(check=custom_check(lambda text: False), holdback=0)
    with pytest.raises(GuardrailViolation):
        await route(agent_of("llm", [outer], inner), heard)
    assert "Æ" not in repr(heard.all)


@both
@pytest.mark.parametrize("options", [{"mode": "shadow"}, {"mode": "off"}, {"action": LogAction()}])
async def test_a_guard_that_cannot_stop_the_answer_holds_nothing_back(
    form, route, heard, evaluations, options
):
    guard = Guard(judge(), stage="post", stream="windows", **options)
    await route(agent_of(form, [guard], Speaker(scripts=[[BAD, lambda: heard.text == BAD, OPENING]])), heard)
    await until(lambda: len(evaluations))
    assert outcomes(evaluations) == [("turn", "skipped" if options.get("mode") == "off" else "violated")]


@pytest.mark.parametrize("fields", [{}, {"streaming": True}])
def test_without_a_reader_there_is_one_request(form, run, service, fields):
    model = Speaker(scripts=[[OPENING, *itertools.islice(endless(), 4)]], **fields)
    run(agent_of(form, [windows()], model), "hi")
    assert inputs(service) == [f"{OPENING} on on"]


@both
async def test_a_cache_is_still_used(form, route):
    model = Speaker(scripts=[[OPENING]], cache=InMemoryCache())
    for _ in range(2):
        await route(agent_of(form, [windows()], model), heard := Heard())
        assert heard.text == OPENING
    assert model.log == ["started", "finished"]


@both
class TestOtherModels:
    async def test_a_fallback_streams_in_windows(self, form, route, heard):
        down, spare = Speaker(scripts=[[ConnectionError()]]), speaker(heard, FLAGGED, endless())
        if form == "decorator":
            spare = guardrail(windows())(spare)
        with pytest.raises(GuardrailViolation):
            await route(agent_of(form, [windows()], down, middleware=[ModelFallbackMiddleware(spare)]), heard)
        assert "Æ" not in repr(heard.all)

    async def test_a_fallback_that_cannot_stream_answers_whole(self, route, heard, service):
        spare = ModelFallbackMiddleware(FakeMessagesListChatModel(responses=[AIMessage("a")]))
        await route(agent_of("llm", [windows()], Speaker(scripts=[[OSError()]]), middleware=[spare]), heard)
        assert [heard.text] == inputs(service) == ["a"]

    async def test_a_violation_is_not_retried(self, form, route, heard):
        model, spare = speaker(heard, FLAGGED, endless()), Speaker()
        others = [ModelFallbackMiddleware(spare), ModelRetryMiddleware(initial_delay=0)]
        with pytest.raises(GuardrailViolation):
            await route(agent_of(form, [windows()], model, middleware=others), heard)
        assert (model.log.count("started"), spare.log) == (1, [])

    async def test_a_failed_model_keeps_its_error_and_its_unjudged_text(self, form, route, heard):
        with pytest.raises(ConnectionError):
            await route(agent_of(form, [windows()], speaker(heard, "Æ", [ConnectionError()])), heard)
        assert "Æ" not in repr(heard.all)

    async def test_one_without_an_async_side(self, form, route, heard):
        class SyncOnly(Speaker):
            _astream = BaseChatModel._astream

        model = SyncOnly(scripts=speaker(heard, FLAGGED, endless()).scripts)
        with pytest.raises(GuardrailViolation):
            await route(agent_of(form, [windows()], model), heard)
        await until(lambda: model.log == ["started", "closed"])


@both
class TestAnOutage:
    async def test_releases_nothing_and_fails_the_run(self, form, route, heard, service, evaluations):
        service.inject(Fault(400), None)
        model = Speaker(scripts=[[OPENING, lambda: len(evaluations), "The end."]])
        with pytest.raises(GuardrailError):
            await route(agent := agent_of(form, [windows()], model), heard)
        assert "Line" not in repr(heard.all) + stored(agent.checkpointer)

    async def test_of_one_window_costs_only_time(self, form, route, heard, service, evaluations):
        service.inject(Fault(400))
        script = [OPENING, lambda: len(evaluations), OPENING, heard.anything, "!"]
        await route(agent_of(form, [windows()], Speaker(scripts=[script])), heard)
        assert outcomes(evaluations) == [("window", "error"), ("window", "passed"), ("turn", "passed")]

    async def test_lets_the_text_stream_where_that_is_allowed(self, form, route, heard, service):
        service.inject(Fault(400), None)
        await route(agent_of(form, [windows(on_error="allow")], speaker(heard, "!")), heard)
        assert heard.text == f"{OPENING}!"


class Left(Exception):
    pass


class Leaving(Heard):
    def message(self, message):
        super().message(message)
        raise Left


class TestAReaderWhoLeaves:
    @directly
    async def test_stops_the_model_and_what_was_delivered_is_logged(self, route, service):
        heard, seen = Leaving(), []
        logged = Guard(custom_check(lambda text: bool(seen.append(text))), LogAction(), stage="post")
        model = speaker(heard, endless())
        with pytest.raises(Left):
            await route(guardrail(logged)(guardrail(windows())(model)), heard)
        await until(lambda: model.log == ["started", "closed"])
        assert seen == [heard.text]

    async def test_an_agent_stops_the_model(self, form, heard):
        agent = agent_of(form, [windows()], model := speaker(heard, endless()))
        async with contextlib.aclosing(agent.astream(GIVEN, thread(), stream_mode="messages")) as chunks:
            await anext(chunks)
        await until(lambda: model.log == ["started", "closed"])
        assert "Line" not in stored(agent.checkpointer)

    async def test_cancels_the_requests_under_way(self, heard, service, evaluations):
        service.inject(Fault.hang(), None)
        reading = asyncio.create_task(astream(guardrail(windows())(model := speaker(heard)), heard))
        await until(lambda: service.requests)
        reading.cancel()
        await until(lambda: len(evaluations) and reading.done())
        assert (outcomes(evaluations), model.log) == ([("window", "cancelled")], ["started", "closed"])


@directly
class TestAModelThatStalls:
    async def test_has_all_its_cleared_text_released(self, route, heard):
        script = [OPENING, lambda: heard.text == OPENING[:-70], "!"]
        await route(guardrail(windows(holdback=70))(Speaker(scripts=[script])), heard)
        assert heard.text == f"{OPENING}!"

    async def test_does_not_delay_a_violation(self, route, heard):
        raised = []
        model = Speaker(scripts=[[FLAGGED, lambda: raised]])
        with pytest.raises(GuardrailViolation):
            await route(guardrail(windows())(model), heard)
        assert "finished" not in model.log
        raised.append(True)
        await until(lambda: model.log == ["started", "closed"])


class Stepwise(Speaker):
    """Leaves the reader time for all that it can do with each chunk."""

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        for chunk in self.scripts:
            yield ChatGenerationChunk(message=chunk)
            for _ in range(12):
                await asyncio.sleep(0)


SHAPES = {
    "string": lambda text: AIMessageChunk(text),
    "block": lambda text: AIMessageChunk([{"type": "text", "text": text, "index": 0}]),
    "thinking": lambda text: AIMessageChunk(
        [{"type": "thinking", "thinking": text, "index": 0}],
        response_metadata={"model_provider": "anthropic"},
    ),
    "field": lambda text: AIMessageChunk("", additional_kwargs={"reasoning_content": text}),
}


def released(chunks, secret, holdback, **fields):
    """All that a reader gets of an answer that holds the secret."""

    async def finds(text):
        return secret in text

    model = guardrail(windows(check=custom_check(finds), holdback=holdback))(
        Stepwise(scripts=chunks, **fields)
    )
    with pytest.raises(GuardrailViolation):
        asyncio.run(astream(model, heard := Heard()))
    return repr([(chunk.content, chunk.additional_kwargs) for chunk in heard.chunks])


class TestASecret:
    """In a script without spaces, where a window may end after any character."""

    @pytest.fixture(autouse=True)
    def _unpaced(self, monkeypatch):
        monkeypatch.setattr("guardtrace.conversation.schedule._SLOWEST", 1e12)

    @settings(max_examples=150)
    @given(
        st.integers(0, 300),
        st.integers(1, 60),
        st.integers(0, 3),
        st.lists(st.integers(1, 9) | st.integers(1, 90), min_size=1, max_size=8),
        st.sampled_from(list(SHAPES)),
        st.sampled_from([None, "v1"]),
    )
    def test_within_the_holdback_never_shows(self, start, length, spare, sizes, shape, version):
        text, chunks = "的" * start + "密" * length + "的" * 30, []
        while text:
            size = sizes[len(chunks) % len(sizes)]
            chunks.append(SHAPES[shape](text[:size]))
            text = text[size:]
        out = released(chunks, "密" * length, length + spare, output_version=version)
        assert "密" not in out
        if max(sizes) < 10 and start > 2 * (length + spare + 30):
            assert "的" in out

    def test_beyond_the_holdback_may_show_its_beginning(self):
        assert "密" in released([AIMessageChunk("密")] * 40, "密" * 40, 10)

    def test_cannot_be_pushed_out_by_reasoning(self):
        halves = AIMessageChunk("的" * 20 + "密密"), AIMessageChunk("密密")
        out = released([halves[0], *[SHAPES["field"]("hmm ")] * 40, halves[1]], "密密密密", 10)
        assert "的" in out
        assert "密" not in out

    def test_is_found_though_langchain_reshapes_what_was_released(self):
        chunks = [SHAPES["thinking"](each) for each in "密" + "的" * 60 + "完"]
        assert "完" not in released(chunks, "密" + "的" * 60 + "完", 5, output_version="v1")


class TestClearErrors:
    @pytest.mark.parametrize(
        ("options", "cause"),
        [
            ({"action": Censor()}, "rewrite"),
            ({"action": EscalateAction()}, "escalate"),
            ({"action": RefuseAction("No.", retries=1)}, "retry"),
            ({"stage": "pre"}, "no post stage"),
            ({"holdback": -1}, "holdback"),
            ({"holdback": 2.5}, "holdback"),
            ({"stream": True}, "whole.*windows"),
        ],
    )
    def test_for_options_that_cannot_work(self, options, cause):
        with pytest.raises(ConfigError, match=cause):
            Guard(pii(["Email"], local=True), **{"stream": "windows", **options})

    @pytest.mark.parametrize(
        ("make", "cause"),
        [
            (lambda: guardrail_node(windows(), scope="llm", stage="post"), "in a node"),
            (lambda: guardrail(windows())(echo_tool([])), "on a tool"),
            (lambda: guardrail(windows())(create_agent(Speaker())), "whole graph"),
            (lambda: GuardrailMiddleware(windows(scopes=["tool"])), "tool scope"),
            (lambda: GuardrailMiddleware(windows(), Guard(judge(), Censor())), "may change an answer"),
            (lambda: guardrail(judge(), Censor())(guardrail(windows())(Speaker())), "may change an answer"),
        ],
    )
    def test_for_forms_that_cannot_stream(self, make, cause):
        with pytest.raises(ConfigError, match=cause):
            make()

    @pytest.mark.parametrize(
        "model",
        [
            FakeMessagesListChatModel(responses=[AIMessage("a")]),
            Speaker(disable_streaming=True),
            Speaker(streaming=False),
        ],
    )
    def test_for_a_model_that_does_not_stream(self, form, run, model):
        with pytest.raises(ConfigError, match="a chat model that streams"):
            run(agent_of(form, [windows()], model), "hi")
