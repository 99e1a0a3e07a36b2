import http.client
import select

import pytest

from guardtrace.sandbox import Fault
from tests.sandbox.wire import ask, begin_asking


def statuses(sandbox, count):
    return [ask(sandbox).status for _ in range(count)]


def test_faults_are_served_in_order_and_run_out(sandbox):
    sandbox.inject(Fault(status=503), times=2)
    sandbox.inject(Fault())
    sandbox.inject(Fault(status=429))
    assert statuses(sandbox, 5) == [503, 503, 200, 429, 200]
    assert [request.status for request in sandbox.requests] == [503, 503, 200, 429, 200]


def test_an_endless_fault_lasts_until_cleared(sandbox):
    sandbox.inject(Fault(status=503), times=None)
    assert statuses(sandbox, 3) == [503] * 3
    sandbox.clear_faults()
    assert statuses(sandbox, 1) == [200]


def test_chaos_is_asked_when_no_fault_is_queued(sandbox):
    sandbox.chaos = iter([Fault(status=502), None]).__next__
    sandbox.inject(Fault(status=503))
    assert statuses(sandbox, 3) == [503, 502, 200]


@pytest.mark.parametrize(
    ("body", "content"), [({}, b"{}"), ("<html>", b"<html>"), (b"\xff", b"\xff"), ("", b"")]
)
def test_a_canned_body_is_sent_as_a_200(sandbox, body, content):
    sandbox.inject(Fault(body=body))
    reply = ask(sandbox)
    assert (reply.status, reply.content) == (200, content)


def test_a_faults_headers_replace_the_usual_ones_on_the_true_answer(sandbox):
    sandbox.inject(Fault(headers={"X-UiPath-Traceparent-Id": "odd"}))
    reply = ask(sandbox, "salary")
    assert reply.result == "VALIDATION_FAILED"
    assert reply.headers.get_all("x-uipath-traceparent-id") == ["odd"]


def test_an_echo_quotes_the_request(sandbox):
    sandbox.inject(Fault.echo(500))
    reply = ask(sandbox, "canary")
    assert reply.status == 500
    assert b"canary" in reply.content


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (Fault.reset(), ConnectionResetError, "reset by peer"),
        (Fault.garbage(), http.client.BadStatusLine, "not HTTP"),
    ],
)
def test_a_broken_connection_gives_no_reply(sandbox, fault, error, message):
    sandbox.inject(fault)
    with pytest.raises(error, match=message):
        ask(sandbox)
    assert statuses(sandbox, 1) == [200]
    assert sandbox.requests[0].status is None


def test_a_drip_keeps_sending(sandbox):
    sandbox.inject(Fault.drip())
    with begin_asking(sandbox) as connection:
        response = connection.getresponse()
        assert (response.status, response.read(3)) == (200, b"   ")


@pytest.mark.parametrize(("fault", "latency"), [(Fault.hang(), 0), (Fault(delay=600), 0), (Fault(), 600)])
def test_a_waiting_request_holds_up_no_other(sandbox, fault, latency):
    sandbox.inject(fault)
    sandbox.latency = latency
    with begin_asking(sandbox) as connection:
        sandbox.latency = 0
        assert statuses(sandbox, 1) == [200]
        assert select.select([connection.sock], [], [], 0)[0] == []
    assert sandbox.requests[0].status is None


def test_a_fault_that_makes_no_sense_is_refused_at_once(sandbox):
    with pytest.raises(ValueError, match="status"):
        Fault(status=42)
    with pytest.raises(ValueError, match="delay"):
        Fault(delay=-1)
    with pytest.raises(ValueError, match="times"):
        sandbox.inject(Fault.hang(), times=-1)
    with pytest.raises(TypeError, match="expected a Fault"):
        sandbox.inject(503)
