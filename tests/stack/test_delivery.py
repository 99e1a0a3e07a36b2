"""Where the servers listen, and what becomes of spans in an outage."""

import psutil
import pytest

from tests.stack.senders import Process
from tests.stack.servers import Collector, Jaeger
from tests.stack.waiting import eventually


def test_every_server_listens_on_loopback_only(stack):
    for server in filter(None, stack):
        sockets = psutil.Process(server.process.pid).net_connections()
        assert {each.laddr.ip for each in sockets if not each.raddr} == {"127.0.0.1"}


def test_prometheus_scrapes_all_three_pages_of_the_collector(stack):
    def jobs_up():
        return {each["metric"]["job"] for each in stack.prometheus.query("up == 1")}

    eventually(jobs_up, set(stack.collector.targets))


@pytest.mark.parametrize("end", [Collector.stop, Collector.kill], ids=["stopped", "killed"])
def test_spans_sent_while_jaeger_is_down_arrive_after_a_collector_restart(make, end):
    jaeger = make(Jaeger)
    collector = make(Collector, jaeger).start()
    process = Process("agent")
    for _ in range(50):
        for _ in range(10):
            process.tracer.start_span("apply_guardrail HR").end()
        process.send_spans(collector)

    end(collector)
    collector.start()
    jaeger.start()

    eventually(lambda: len({span["spanId"] for span in jaeger.search("agent")}), 500)
