import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import httpx
import pytest
import trustme

from guardtrace.sandbox import Fault, Sandbox
from tests.sandbox.wire import VALIDATE, ask, bearer, begin_asking, request_body


@pytest.mark.parametrize("fault", [Fault.hang(), Fault.drip(), Fault(delay=3600)])
def test_stopping_drops_unanswered_requests_and_leaves_nothing_behind(fault, caplog):
    threads = set(threading.enumerate())
    sandbox = Sandbox().start()
    sandbox.inject(fault)
    with begin_asking(sandbox) as connection:
        sandbox.stop()
        while connection.sock.recv(1024):
            pass
    assert set(threading.enumerate()) <= threads
    assert caplog.text == ""


def test_connections_that_race_a_stop_are_closed_too():
    for _ in range(100):
        with Sandbox() as sandbox:
            address = ("127.0.0.1", urlsplit(sandbox.url).port)
            clients = [socket.create_connection(address, timeout=10) for _ in range(5)]
        for client in clients:
            with client, suppress(ConnectionResetError):
                assert client.recv(1) == b""


def test_a_stopped_sandbox_refuses_connections_and_restarts_where_it_was(sandbox):
    env = sandbox.env
    sandbox.stop()
    with pytest.raises(ConnectionRefusedError):
        ask(sandbox)
    sandbox.start()
    assert sandbox.env == env
    assert ask(sandbox).status == 200


def test_a_busy_port_is_named(sandbox):
    port = urlsplit(sandbox.url).port
    with pytest.raises(OSError, match=f"cannot listen on 127.0.0.1:{port}"):
        Sandbox(port=port).start()


def test_a_failure_to_serve_is_raised_by_start():
    with pytest.raises(TypeError, match="SSLContext"):
        Sandbox(ssl_context=True).start()


def test_there_is_no_url_before_it_starts():
    with pytest.raises(RuntimeError, match="until it starts"):
        _ = Sandbox().url


@pytest.mark.parametrize("option", [{"port": 65536}, {"latency": -1}, {"latency": float("nan")}])
def test_an_option_out_of_range_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        Sandbox(**option)


def test_it_serves_https():
    authority = trustme.CA()
    serving, trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting)
    with Sandbox(ssl_context=serving) as sandbox, httpx.Client(verify=trusting, trust_env=False) as client:
        assert sandbox.url.startswith("https://")
        reply = client.post(sandbox.url + VALIDATE, json=request_body(), headers=bearer(sandbox.token))
    assert reply.json()["result"] == "PASSED"


def test_recording_can_be_turned_off():
    with Sandbox(record=False) as sandbox:
        assert ask(sandbox).status == 200
    assert sandbox.requests == []


def test_each_fault_is_served_once_under_many_threads(sandbox):
    def inject_and_ask(_):
        sandbox.inject(Fault(status=503))
        return ask(sandbox).status

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(inject_and_ask, range(100))) == [503] * 100
    assert ask(sandbox).status == 200
