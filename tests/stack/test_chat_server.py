"""The example chat server reports through the real Collector."""

from tests.stack.waiting import eventually
from tests.test_chat_server import ANN, chat, serving


def test_each_action_arrives_in_jaeger_and_prometheus_without_content(stack):
    with serving(stack.collector.url) as http:
        for question in (f"Write to {ANN}", "What is her salary?", "What is the key?"):
            chat(http, question)

    def fired():
        spans = [
            {each["key"]: each["value"].get("stringValue") for each in span.get("attributes", ())}
            for span in stack.jaeger.search("chat-server")
        ]
        return {
            (each["guardrail.name"], each["guardrail.action"]) for each in spans if "guardrail.action" in each
        }

    def counted():
        found = stack.prometheus.query('guardrail_evaluations_total{guardrail_outcome="violated"} > 0')
        return {each["metric"]["guardrail_name"] for each in found}

    eventually(fired, {("Email", "mask"), ("Pay", "refuse"), ("Keys", "refuse")})
    eventually(counted, {"Email", "Pay", "Keys"})
    stored = repr(stack.jaeger.search("chat-server")) + stack.collector.exposed()
    assert not any(word in stored for word in (ANN, "salary", "sk-4f9a"))
