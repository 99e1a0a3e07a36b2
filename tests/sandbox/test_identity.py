from urllib.parse import urlencode, urljoin

import pytest

from tests.sandbox.wire import VALIDATE, ask, send


def request_token(sandbox, **changes):
    form = {
        "grant_type": "client_credentials",
        "client_id": sandbox.client_id,
        "client_secret": sandbox.client_secret,
    }
    url = urljoin(sandbox.url, "/identity_/connect/token")
    return send(url, urlencode(form | changes), {"Content-Type": "application/x-www-form-urlencoded"})


def test_a_request_without_a_token_is_unauthorized(sandbox):
    assert send(sandbox.url + VALIDATE, "{}", {}).status == 401


def test_issued_tokens_work_until_expired_and_the_static_one_always(sandbox):
    old = request_token(sandbox).json["access_token"]
    assert ask(sandbox, token=old).status == 200
    sandbox.expire_tokens()
    new = request_token(sandbox).json["access_token"]
    assert [ask(sandbox, token=token).status for token in (old, new, sandbox.token)] == [401, 200, 200]
    assert sandbox.tokens_issued == 2


def test_a_token_lasts_for_its_lifetime(sandbox):
    assert request_token(sandbox).json["expires_in"] == 3600
    sandbox.token_lifetime = 0
    assert ask(sandbox, token=request_token(sandbox).json["access_token"]).status == 401


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"client_secret": "wrong"}, "invalid_client"),
        ({"client_id": "wrong"}, "invalid_client"),
        ({"grant_type": "password"}, "unsupported_grant_type"),
    ],
)
def test_wrong_credentials_get_no_token(sandbox, change, error):
    reply = request_token(sandbox, **change)
    assert (reply.status, reply.json) == (400, {"error": error})
    assert sandbox.tokens_issued == 0
