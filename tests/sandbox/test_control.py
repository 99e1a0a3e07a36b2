import json

import pytest

from tests.sandbox.wire import ask, bearer, send


def control(sandbox, path, content="", method="POST", token=None):
    return send(f"{sandbox.url}/sandbox_/{path}", content, bearer(token or sandbox.token), method)


def test_another_process_can_add_files(sandbox):
    bad = control(sandbox, "files?name=pay.csv", "salary").json
    rejected = control(sandbox, "files?name=a&mimeType=text/plain&rejected=true").json
    assert ask(sandbox, files=[bad], detectionScope="Files").flagged == [bad["id"]]
    assert "rejected" in ask(sandbox, files=[rejected], detectionScope="Files").details


def test_another_process_can_start_and_end_an_outage(sandbox):
    control(sandbox, "faults", json.dumps({"status": 429, "headers": {"Retry-After": "7"}, "times": None}))
    assert [ask(sandbox).headers["Retry-After"] for _ in range(2)] == ["7", "7"]
    control(sandbox, "faults", method="DELETE")
    assert ask(sandbox).status == 200


def test_another_process_can_break_a_connection(sandbox):
    control(sandbox, "faults", '{"kind": "reset"}')
    with pytest.raises(ConnectionResetError):
        ask(sandbox)


@pytest.mark.parametrize(
    ("path", "method"), [("files?name=a", "POST"), ("faults", "POST"), ("faults", "DELETE")]
)
def test_control_needs_the_token(sandbox, path, method):
    assert control(sandbox, path, "{}", method, token="wrong").status == 401


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("files", "", "name"),
        ("faults", '{"staus": 503}', "staus"),
        ("faults", '{"status": 5}', "status"),
        ("faults", '{"kind": "explode"}', "kind"),
        ("faults", "status=503", "line 1"),
    ],
)
def test_a_mistake_is_named(sandbox, path, content, cause):
    reply = control(sandbox, path, content)
    assert reply.status == 400
    assert cause in reply.details
