"""`uipath run` takes a compiled graph's builder and compiles it again."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from guardtrace import GuardrailViolation
from guardtrace.langgraph import guardrail
from tests.langgraph.agents import Scripted, loop
from tests.support import BAD, judge

WAYS = {
    "compiled": lambda guard, builder: guard(builder.compile()),
    "builder": lambda guard, builder: guard(builder).compile(),
    "factory": lambda guard, builder: guard(lambda: builder.compile())(),
    "copied": lambda guard, builder: guard(builder.compile()).with_config(tags=["a"]),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("times", [1, 2])
def test_a_recompiled_graph_keeps_each_guard_once(way, times, run, service):
    def stacked(target):
        return guardrail(judge(name="Outer"))(guardrail(judge(name="Inner"))(target))

    model = Scripted(replies=["Hello.", BAD])
    graph = WAYS[way](stacked, loop(model, []))
    for _ in range(times):
        graph = graph.builder.compile(InMemorySaver())
    assert run(graph, "Hi.")["messages"][-1].text == "Hello."
    assert sorted(each.body["guardrailName"] for each in service.requests) == ["Inner"] * 2 + ["Outer"] * 2
    for prompt in ("Go on.", BAD):
        with pytest.raises(GuardrailViolation):
            run(graph, prompt)
    assert len(model.seen) == 2
