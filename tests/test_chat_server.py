"""The example chat server, as its own process and over a real socket."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.stack.waiting import eventually
from tests.telemetry.receiver import Receiver

SERVER = Path(__file__).parents[1] / "examples" / "chat_server" / "server.py"
ANN, BOB = "ann@example.com", "bob@example.com"


@contextmanager
def serving(collector):
    """A client for a running server, which is stopped as a container is."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {
        **{name: value for name, value in os.environ.items() if not name.startswith(("UIPATH_", "CHAT_"))},
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
    }
    command, pipes = (
        [sys.executable, SERVER, f"--port={port}"],
        dict.fromkeys(("stdout", "stderr"), subprocess.PIPE),
    )
    with (
        subprocess.Popen(command, env=env, text=True, **pipes) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http,
    ):
        try:
            eventually(lambda: process.poll() is not None or http.get("/chat").status_code == 405)
            yield http
            process.terminate()
            log = process.communicate(timeout=60)[1]
            assert (process.returncode, "Traceback" in log, "example.com" in log) == (0, False, False), log
        finally:
            process.kill()


def body(*texts):
    return {
        "messages": [
            {"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)
        ]
    }


def chat(http, *texts):
    """The tokens, and the other events."""
    events = [
        (name.removeprefix("event: "), json.loads(data.removeprefix("data: ")))
        for name, data in map(
            str.splitlines, http.post("/chat", json=body(*texts)).text.strip().split("\n\n")
        )
    ]
    tokens = [data["text"] for name, data in events if name == "token"]
    return tokens, [(name, data.get("guardrail")) for name, data in events if name != "token"]


@pytest.fixture(scope="module")
def http():
    receiver = Receiver("http/protobuf")
    with serving(receiver.url) as http:
        yield http
    receiver.stop()


def test_an_answer_streams_and_the_model_saw_no_address(http):
    tokens, others = chat(http, f"Write to {ANN}" + " and so on" * 20)
    assert "".join(tokens) == "So far you have said: Write to [Email_1]" + " and so on" * 20
    assert (len(tokens) > 10, others) == (True, [("done", None)])


def test_a_question_is_refused_and_the_history_goes_on(http):
    refused = f"What is the salary of {ANN}?"
    assert chat(http, refused) == ([], [("refusal", "Pay"), ("done", None)])
    tokens, _ = chat(http, refused, "Sorry.", f"Ask {BOB}", "I will ask [Email_2].", f"And {ANN}, {BOB}")
    said = "[Removed by a guardrail.] / Ask [Email_2] / And [Email_1], [Email_2]"
    assert "".join(tokens) == f"So far you have said: {said}"


def test_an_answer_is_cut_off_before_its_key(http):
    tokens, others = chat(http, "What is the key?")
    assert ("".join(tokens).startswith("O"), "sk-" in "".join(tokens)) == (True, False)
    assert others == [("refusal", "Keys"), ("done", None)]


def test_a_client_may_leave_in_the_midst_of_an_answer(http):
    with http.stream("POST", "/chat", json=body("word " * 60)) as response:
        assert next(response.iter_lines()) == "event: token"
    assert chat(http, "word " * 20)[1] == [("done", None)]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff",
        b"[]",
        b'{"messages": []}',
        b'{"messages": [{"role": "system", "content": "a"}]}',
        json.dumps(body("a", "b")),
        json.dumps(body(1)),
    ],
)
def test_a_bad_request_is_told_what_to_send(http, content):
    response = http.post("/chat", content=content)
    assert (response.status_code, '"messages"' in response.text) == (400, True)


def test_a_new_server_takes_up_a_history_and_reports_without_content():
    receiver = Receiver("http/protobuf")
    with serving(receiver.url) as http:
        tokens, _ = chat(http, f"Ask {ANN}", "[Email_1]?", "And her salary?", "Sorry.", f"Then {BOB}, {ANN}")
    receiver.stop()
    assert "".join(tokens).endswith("Ask [Email_1] / [Removed by a guardrail.] / Then [Email_2], [Email_1]")
    assert set(receiver.counts(by="guardrail.name")) == {"Email", "Pay", "Keys"}
    assert receiver.counts() == len(receiver.spans())
    assert not any(
        word in receiver[signal] for word in (b"example.com", b"salary") for signal in receiver.bodies
    )
