"""`MaskAction` in every form: what the model, the tool and the thread get, and which placeholder."""

import asyncio
import json
import uuid

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import before_model
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from guardtrace import Guard, GuardrailClient, GuardrailViolation, MaskAction, pii
from guardtrace.guards import placeholders
from guardtrace.langgraph import GuardrailMiddleware, guardrail
from tests.langgraph.agents import Scripted, build, call, echo_tool, stored, thread
from tests.langgraph.received import REMOVED, WITHHELD, all_seen, last_prompt
from tests.langgraph.test_streaming import ROUTES
from tests.support import BAD, inputs, judge

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|experimental|v3)")

ANN, BOB, CY = "ann@example.com", "bob@example.com", "cy@example.com"
CARD = "4111 1111 1111 1111"
NO_THREAD = {"tags": []}
speaking = pytest.mark.parametrize("scope", ["agent", "llm"])


@pytest.fixture(autouse=True)
def restart():
    """Forgets every conversation, as a new process would, and gives a new client."""
    clients = []

    def restart():
        placeholders.forget_conversations()
        clients.append(GuardrailClient())
        return clients[-1]

    restart()
    yield restart
    for each in clients:
        each.close()


@pytest.fixture(params=["local", "service"])
def mask(request):
    def mask(scope, stage=None, entity="Email", client=None):
        check = pii([entity], local=request.param == "local", name=entity)
        return Guard(check, MaskAction(), scopes=[scope], stage=stage).using(client)

    return mask


@speaking
class TestAConversation:
    def test_keeps_one_placeholder_for_a_value_in_a_thread(self, form, scope, run, mask):
        agent = build(form, [mask(scope, "pre")], model := Scripted())
        run(agent, f"{ANN} and {BOB}")
        run(agent, f"{CY}, {BOB}")
        assert last_prompt(model) == ["[Email_1] and [Email_2]", "done", "[Email_3], [Email_2]"]

    def test_keeps_them_in_a_stored_thread_after_a_restart(self, form, scope, run, mask, restart):
        model, saver = Scripted(), InMemorySaver()
        run(build(form, [mask(scope, "pre")], model, (), saver), f"{ANN} and {BOB}")
        run(build(form, [mask(scope, "pre", client=restart())], model, (), saver), f"{CY}, {BOB}")
        assert last_prompt(model) == ["[Email_1] and [Email_2]", "done", "[Email_3], [Email_2]"]

    @pytest.mark.parametrize("restarts", [False, True])
    def test_keeps_them_when_it_is_sent_again(self, form, scope, run, mask, restart, restarts):
        model, history = Scripted(), []
        for said, answer in [(ANN, "Is it [Email_1]?"), (f"No, {BOB}", "[Email_2]."), (f"{CY} {ANN}", "")]:
            agent = build(
                form, [mask(scope, "pre", client=restart() if restarts else None)], model, (), False
            )
            run(agent, [*history, said], NO_THREAD)
            history += [said, ("ai", answer)]
        assert last_prompt(model)[::2] == ["[Email_1]", "No, [Email_2]", "[Email_3] [Email_1]"]

    @pytest.mark.parametrize("other_scope", ["agent", "llm"])
    def test_keeps_them_under_two_masks_when_it_is_sent_again(self, form, scope, other_scope, run, mask):
        guards = [mask(scope, "pre"), mask(other_scope, "pre", "CreditCardNumber")]
        agent = build(form, guards, model := Scripted(), (), False)
        run(agent, f"{ANN} pays by {CARD}", NO_THREAD)
        (masked,) = last_prompt(model)
        run(agent, [f"{ANN} pays by {CARD}", ("ai", f"So {masked}?"), f"{BOB}, by {CARD}"], NO_THREAD)
        assert last_prompt(model) == [masked, f"So {masked}?", "[Email_2], by [CreditCardNumber_1]"]

    def test_gives_no_new_value_a_placeholder_that_it_shows(self, form, scope, run, mask):
        agent = build(form, [mask(scope, "pre")], model := Scripted(), (), False)
        run(agent, ["[Email_1]", ("ai", "[Email_2]"), ANN], NO_THREAD)
        assert last_prompt(model)[-1] == "[Email_3]"

    async def test_shares_nothing_with_others_at_the_same_time(self, form, scope, mask):
        agent = build(form, [mask(scope, "pre")], model := Scripted())
        turns = [{"messages": [f"u{n}@example.com, {ANN}"]} for n in range(8)]
        await asyncio.gather(*(agent.ainvoke(turn, thread(str(n))) for n, turn in enumerate(turns)))
        assert [prompt[0].text for prompt in model.seen] == ["[Email_1], [Email_2]"] * 8

    def test_has_text_blocks_masked_and_an_unread_image_withheld(self, form, scope, run, mask):
        image = {"type": "image", "url": "https://example.com/a.png"}
        given = HumanMessage([{"type": "text", "text": ANN}, image, f"{BOB} {ANN}"])
        run(build(form, [mask(scope, "pre")], model := Scripted()), given)
        note = {"type": "text", "text": WITHHELD}
        assert last_prompt(model) == [[{"type": "text", "text": "[Email_1]"}, note, "[Email_2] [Email_1]"]]

    def test_has_an_answer_masked_with_the_inputs_placeholders(self, form, scope, run, mask):
        agent = build(form, [mask(scope)], Scripted(replies=[f"{BOB} is not {ANN}"]))
        assert run(agent, ANN)["messages"][-1].text == "[Email_2] is not [Email_1]"


@speaking
@pytest.mark.parametrize("form", ["middleware", "decorator"])
@pytest.mark.parametrize("route", ROUTES)
async def test_a_masked_answer_is_in_no_stream_or_checkpoint(form, scope, route, mask):
    saver = InMemorySaver()
    await route(build(form, [mask(scope, "post")], Scripted(replies=[f"ÿÿÿ{ANN}"]), (), saver), out := [])
    assert ("ÿÿÿ" in repr(out) + stored(saver), "[Email_1]" in repr(out)) == (False, True)


def test_an_address_over_two_blocks_is_masked_in_both(mask):
    blocks = [{"type": "text", "text": "To ann@exa"}, {"type": "text", "text": "mple.com now"}]
    reply = guardrail(mask("llm", "post"))(Scripted(replies=[AIMessage(blocks)])).invoke("hi")
    assert reply.text == "To [Email_1][Email_2] now"


class TestATool:
    def test_gets_masked_arguments(self, form, run, mask):
        model = Scripted(replies=[call({"text": f"to\n{ANN}", "extra": {BOB: [{"cc": ANN}], "n": 1}})])
        run(build(form, [mask("tool", "pre")], model, [echo_tool(ran := [])]), "hi")
        assert ran == [{"text": "to\n[Email_1]", "extra": {"[Email_2]": [{"cc": "[Email_1]"}], "n": 1}}]

    @pytest.mark.parametrize("written", [lambda value: value, json.dumps], ids=["dict", "JSON text"])
    def test_has_its_result_masked(self, form, run, mask, written):
        result = {"rows": [{"card": 4111111111111111, "n": 2.5, "name": "Jäger"}]}
        tool, model = echo_tool([], lambda _: written(result)), Scripted(replies=[call({"text": "a"})])
        run(build(form, [mask("tool", "post", "CreditCardNumber")], model, [tool]), "hi")
        assert json.loads(last_prompt(model)[-1]) == {
            "rows": [{"card": "[CreditCardNumber_1]", "n": 2.5, "name": "Jäger"}]
        }

    @pytest.mark.parametrize("threaded", [True, False])
    def test_calls_in_parallel_agree_on_placeholders(self, form, run, mask, threaded):
        model = Scripted(replies=[call(*({"text": f"u{n}"} for n in range(6)))])
        tool = echo_tool([], lambda text: f"{ANN} {text}@example.com")
        agent = build(
            form, [mask("llm", "pre"), mask("tool", "post")], model, [tool], None if threaded else False
        )
        run(agent, f"{BOB} {ANN}", thread() if threaded else NO_THREAD)
        anns, others = zip(*(text.split() for text in last_prompt(model)[2:]), strict=True)
        assert (set(anns), set(others)) == ({"[Email_2]"}, {f"[Email_{n}]" for n in range(3, 9)})

    def test_keeps_placeholders_apart_after_a_restart(self, form, run, mask, restart):
        model, saver = Scripted(), InMemorySaver()
        tool = echo_tool([], lambda text: f"{text}@example.com")
        for name in ("ann", "bob", "ann"):
            model.replies.append(call({"text": name}))
            run(build(form, [mask("tool", "post", client=restart())], model, [tool], saver), "hi")
        assert last_prompt(model)[2::4] == ["[Email_1]", "[Email_2]", "[Email_1]"]


class Contact(BaseModel):
    email: str
    key: uuid.UUID


class TestAFunction:
    def test_gets_arguments_of_the_types_that_it_was_given(self, mask):
        got, key = [], uuid.uuid4()
        guardrail(mask("tool", "pre"))(lambda contacts: got.append(contacts))((Contact(email=ANN, key=key),))
        assert got == [(Contact(email="[Email_1]", key=key),)]

    def test_that_returns_json_text_still_does(self, mask):
        result = guardrail(mask("tool", "post"))(lambda: json.dumps({"to": ANN}))()
        assert json.loads(result) == {"to": "[Email_1]"}


class TestTheService:
    @pytest.fixture
    def people(self, service):
        """A PII check that also finds a name, which no local detector does."""
        service.validators = {"pii_detection": lambda text: "@" in text or "Ann Lee" in text}
        return Guard(pii(["Email", "Person"]), MaskAction(), scopes=["llm"], stage="pre")

    def test_is_asked_again_about_the_masked_text_and_not_in_later_turns(self, form, run, service, people):
        agent = build(form, [people], Scripted())
        run(agent, f"to {ANN}")
        run(agent, "thanks")
        assert [each for each in inputs(service) if each != "done"] == [f"to {ANN}", "to [Email_1]", "thanks"]

    @pytest.mark.parametrize("said", ["Ann Lee", f"Ann Lee, {ANN}"])
    def test_blocks_what_stays_flagged_and_the_next_turn_passes(self, form, run, people, said):
        agent = build(form, [people], model := Scripted(), (), False)
        with pytest.raises(GuardrailViolation):
            run(agent, said, NO_THREAD)
        run(agent, [BOB, ("ai", "Yes?"), said, ("ai", "Sorry."), CY], NO_THREAD)
        assert last_prompt(model) == ["[Email_1]", "Yes?", REMOVED, "Sorry.", "[Email_2]"]


def test_a_judges_objection_cannot_be_masked(form, run):
    agent = build(form, [Guard(judge(), MaskAction(), scopes=["llm"])], model := Scripted())
    with pytest.raises(GuardrailViolation, match="could not be located"):
        run(agent, BAD)
    assert BAD not in all_seen(model)


def test_a_turn_that_was_blocked_leaves_no_placeholder_for_two_values(run, mask, restart, monkeypatch):
    model, saver, first = Scripted(), InMemorySaver(), placeholders._by_thread
    agent = build("middleware", [mask("llm", "pre"), Guard(judge(), stage="pre")], model, (), saver)
    with pytest.raises(GuardrailViolation):
        run(agent, f"{ANN} {BAD}")
    restart()
    run(agent, BOB)
    monkeypatch.setattr(placeholders, "_by_thread", first)  # The next turn comes to the first process again.
    run(agent, ANN)
    assert last_prompt(model)[-3::2] == ["[Email_2]", "[Email_1]"]


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_placeholder_that_other_middleware_trims_away_goes_to_no_other_value(run, is_stored):
    @before_model
    def keep_last(state, runtime):
        return {"messages": [RemoveMessage(each.id) for each in state["messages"][:-1]]}

    guards = GuardrailMiddleware(
        Guard(pii(["Email"], local=True), MaskAction(), scopes=["agent"], stage="post")
    )
    saver, config = (InMemorySaver(), thread()) if is_stored else (None, NO_THREAD)
    agent = create_agent(Scripted(replies=[BOB]), middleware=[guards, keep_last], checkpointer=saver)
    transcript = [HumanMessage("Who wrote?"), AIMessage("[Email_1]"), HumanMessage("Who else?")]
    assert run(agent, transcript, config)["messages"][-1].text == "[Email_2]"
