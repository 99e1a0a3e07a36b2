"""Jaeger's v3 API on loopback, with its habits: a 404 for nothing, and no paging. It lacks the UI's API."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.oncall.traces import RawSpan, attributes, document


class FakeJaeger:
    def __init__(self) -> None:
        self.url = ""
        self.traces: list[tuple[str, list[RawSpan]]] = []
        self.broken_services: dict[str, tuple[int, str]] = {}
        self.authorization: str | None = None

    def add(self, *traces: list[RawSpan], service: str = "agent") -> None:
        self.traces += [(service, spans) for spans in traces]

    def answer(self, path: str, query: dict[str, str]) -> tuple[int, str]:
        if path == "/api/v3/services":
            services = sorted({service for service, _ in self.traces})
            return 200, json.dumps({"services": services} if services else {})
        if path == "/api/v3/operations":
            names = {
                span["name"]
                for service, spans in self.traces
                if service == query["service"]
                for span in spans
            }
            return 200, json.dumps({"operations": [{"name": name} for name in names]})
        if path == "/api/traces":
            return 404, "404 page not found"
        if path == "/api/v3/traces":
            if broken := self.broken_services.get(query["query.service_name"]):
                return broken
            hits = [trace for trace in self.traces for span in trace[1] if _matches(trace[0], span, query)]
            # As on Cassandra, the limit is on matching spans.
            found = list({id(trace): trace for trace in hits[: int(query["query.num_traces"])]}.values())
        elif path.startswith("/api/v3/traces/"):
            found = [trace for trace in self.traces if path.endswith(trace[1][0]["traceId"])]
        else:
            return 200, "<!doctype html><title>Jaeger UI</title>"
        if not found:
            return 404, json.dumps({"error": {"httpCode": 404, "message": "No traces found"}})
        resources = [document(spans, service)["resourceSpans"][0] for service, spans in found]
        return 200, json.dumps({"result": {"resourceSpans": resources}})


def _matches(service: str, span: RawSpan, query: dict[str, str]) -> bool:
    start, end = (datetime.fromisoformat(query[f"query.start_time_{edge}"]) for edge in ("min", "max"))
    return (
        service == query["query.service_name"]
        and query.get("query.operation_name") in (None, span["name"])
        and all(
            each in span["attributes"] for each in attributes(json.loads(query.get("query.attributes", "{}")))
        )
        and start.timestamp() <= int(span["startTimeUnixNano"]) / 1e9 <= end.timestamp()
    )


@contextmanager
def running_jaeger() -> Iterator[FakeJaeger]:
    jaeger = FakeJaeger()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            url = urlsplit(self.path)
            jaeger.authorization = self.headers["Authorization"]
            status, body = jaeger.answer(url.path, dict(parse_qsl(url.query)))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *args: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        jaeger.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        try:
            yield jaeger
        finally:
            server.shutdown()
