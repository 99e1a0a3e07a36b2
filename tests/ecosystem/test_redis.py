"""Reviews in a checkpointer that has RedisSaver's serialiser, which writes JSON where others use msgpack."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.redis.jsonplus_redis import JsonPlusRedisSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command
from uipath.platform.action_center.tasks import TaskRecipient
from uipath.platform.common import CreateEscalation

from guardtrace import EscalateAction, Guard, GuardrailViolation
from tests.langgraph.agents import Scripted, build, call, echo_tool, thread
from tests.support import BAD, inputs, judge

RECIPIENTS = {
    "nobody": None,
    "a user": TaskRecipient(type="UserEmail", value="a@example.com", displayName="A"),
    "several": TaskRecipient(type="Workload", value="Reviewers", values=["a@example.com", "b@example.com"]),
}


def agent_with_review(form, recipient, ran, serialiser=JsonPlusRedisSerializer):
    review = Guard(judge(), EscalateAction("Review", recipient=recipient), scopes=["tool"], stage="pre")
    model = Scripted(replies=[call({"text": BAD}), "answer"])
    return build(form, [review], model, [echo_tool(ran)], InMemorySaver(serde=serialiser()))


@pytest.mark.parametrize("recipient", RECIPIENTS.values(), ids=RECIPIENTS)
class TestAnActionCenterTask:
    @pytest.mark.parametrize("serialiser", [JsonPlusRedisSerializer, JsonPlusSerializer])
    def test_loads_with_its_recipient(self, form, run, recipient, serialiser):
        run(agent := agent_with_review(form, recipient, [], serialiser), "hi")
        (pause,) = agent.get_state(thread()).interrupts
        assert isinstance(pause.value, CreateEscalation)
        assert (pause.value.recipient, BAD in pause.value.data["Inputs"]) == (recipient, True)

    def test_is_approved_once(self, form, run, recipient, service):
        run(agent := agent_with_review(form, recipient, ran := []), "hi")
        result = run(agent, Command(resume={"action": "Approve"}))
        assert "__interrupt__" not in result
        assert (result["messages"][-1].text, ran, len(inputs(service))) == ("answer", [{"text": BAD}], 1)

    def test_is_rejected_once(self, form, run, recipient):
        run(agent := agent_with_review(form, recipient, ran := []), "hi")
        with pytest.raises(GuardrailViolation):
            run(agent, Command(resume={"action": "Reject"}))
        assert ran == []
