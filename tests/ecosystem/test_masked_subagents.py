"""A mask on a deep agent, whose default subagent does not get the agent's middleware."""

import re

from deepagents import create_deep_agent

from guardtrace import ConfigError
from guardtrace.langgraph import GuardrailMiddleware
from tests.langgraph.agents import Scripted, call, echo_tool
from tests.langgraph.entering import ANN, REMEDY, clean_and_masked, mask
from tests.langgraph.received import all_seen


@clean_and_masked
def test_the_default_subagent_gets_masked_data_or_the_error_names_the_remedy(run, said, masked):
    delegate = call({"description": "Look it up.", "subagent_type": "general-purpose"}, name="task")
    model, problem = Scripted(replies=[delegate, call({"text": "a"})]), None
    agent = create_deep_agent(
        model, [echo_tool([], lambda _: said)], middleware=[GuardrailMiddleware(mask())]
    )
    try:
        run(agent, "hi")
    except ConfigError as error:
        problem = str(error)
    assert ANN not in all_seen(model)
    if problem and said == ANN:
        assert re.search(REMEDY, problem)
    else:
        assert masked in all_seen(model)
