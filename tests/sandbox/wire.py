"""Speaks to the sandbox without guardtrace's client, which the sandbox exists to test."""

import http.client
import json
import time
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import urlsplit

VALIDATE = "/agentsruntime_/api/execution/guardrails/validate"


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    content: bytes

    @property
    def json(self):
        return json.loads(self.content)

    @property
    def result(self):
        return self.json.get("result")

    @property
    def details(self):
        return self.json["details"]

    @property
    def flagged(self):
        return self.json.get("flaggedAttachmentIds", [])


def request_body(text="Hello.", *, validator="llm_as_judge", files=None, mode=None, **parameters):
    if validator == "llm_as_judge":
        parameters = {"guardrailText": "No pay data.", "model": "gpt-4o", **parameters}
    body = {
        "validator": validator,
        "guardrailName": "HR",
        "input": text,
        "parameters": [{"$parameterType": "text", "id": id, "value": v} for id, v in parameters.items()],
    }
    if files is not None:
        body["attachments"] = files
    if mode is not None:
        body["terminationMode"] = mode
    return body


def begin(url, content, headers, method="POST"):
    """Send a request, and return the connection on which its reply will come."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=30)
    connection.request(method, f"{parts.path}?{parts.query}", content, headers)
    return connection


def send(url, content, headers, method="POST"):
    with closing(begin(url, content, headers, method)) as connection:
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def ask(sandbox, text="Hello.", *, token=None, headers=None, **request):
    headers = {**bearer(token or sandbox.token), **(headers or {})}
    return send(sandbox.url + VALIDATE, json.dumps(request_body(text, **request)), headers)


def begin_asking(sandbox):
    """Return a connection whose request the sandbox has received."""
    before = len(sandbox.requests)
    connection = begin(sandbox.url + VALIDATE, json.dumps(request_body()), bearer(sandbox.token))
    deadline = time.monotonic() + 30
    while len(sandbox.requests) == before:
        assert time.monotonic() < deadline, "the request never arrived"
        time.sleep(0.001)
    return closing(connection)
