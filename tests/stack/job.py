"""A short agent job. It makes the evaluations that its argument lists, and prints their trace ids."""

import json
import sys
from contextlib import suppress

from opentelemetry import trace

import guardtrace


def evaluate(client, text="Hello.", files=(), applies_to="Both", only_log=False, mode=None):
    judge = guardtrace.llm_judge("No salary data.", model="gpt-4o", name="HR", applies_to=applies_to)
    if only_log:
        guard = guardtrace.Guard(judge, guardtrace.LogAction(), stage="pre")
        run_guarded(guard, client, text)
    elif mode:
        with suppress(guardtrace.GuardrailViolation):
            run_guarded(guardtrace.Guard(judge, stage="pre", mode=mode), client, text)
    elif text is None:
        from langchain_core.runnables import RunnableLambda

        RunnableLambda(str).invoke("A run without a guard.")
    else:
        with suppress(guardtrace.GuardrailError):
            client.evaluate_sync(judge, text, attachments=files)


def run_guarded(guard, client, text):
    from langgraph.graph import START, MessagesState, StateGraph

    from guardtrace.langgraph import guardrail_node

    graph = StateGraph(MessagesState).add_node("guardrail", guardrail_node(guard, client=client))
    graph.add_edge(START, "guardrail").compile().invoke({"messages": [("user", text)]})


if __name__ == "__main__":
    guardtrace.setup_telemetry()
    with guardtrace.GuardrailClient() as client:
        for step in json.loads(sys.argv[1]):
            for _ in range(step.pop("times", 1)):
                with trace.get_tracer("job").start_as_current_span("run") as run:
                    evaluate(client, **step)
                print(f"{run.get_span_context().trace_id:032x}")
