import pytest

from tests.stack.programs import job
from tests.stack.servers import Collector, Jaeger, Prometheus
from tests.stack.waiting import eventually


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_the_first_fallback_ever_from_a_short_process_shows_and_alerts(make, sandbox, protocol):
    jaeger = make(Jaeger).start()
    collector = make(Collector, jaeger).start()
    prometheus = make(Prometheus, collector).start()
    refused = sandbox.add_file("contract.txt", rejected=True)

    (trace_id,) = job(sandbox, collector, "agent", {"files": [refused]}, protocol=protocol)

    (alert,) = eventually(lambda: prometheus.firing("GuardrailFallback"))
    assert alert["annotations"]["summary"] == "HR in agent: 1 text_only fallback(s) in 15m."
    assert prometheus.panel("Fallbacks") == 1
    assert trace_id in collector.exposed()
    eventually(lambda: jaeger.trace(trace_id))
    eventually(lambda: trace_id in collector.log)
