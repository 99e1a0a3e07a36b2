"""Jaeger's v3 HTTP API as a source of spans.

Before 2.19 it ignores attribute filters without saying so, so the search is by operation name. It has
no paging, so a search that comes back full is split in two by time and asked again.
"""

import json
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import median_low

import httpx

from guardtrace.cli.oncall.reader import Reader
from guardtrace.cli.oncall.spans import MARKERS, OncallError, Span
from guardtrace.cli.window import SECOND, Window, rfc3339
from guardtrace.cli.wording import clock

PAGE = 500
"""Traces asked for in one search."""

# Jaeger searches by when the marker span began, but the report goes by when its evaluation ended.
_MARGIN = 600 * SECOND
_TIMEOUT = httpx.Timeout(60, connect=5)


class Jaeger:
    def __init__(self, url: str, limit: int) -> None:
        """`limit` is how many traces to fetch for one service and operation before giving up."""
        self._base = _base_url(url)
        self._limit = limit
        self.label = str(self._base.copy_with(userinfo=b"")).rstrip("/")
        self.arguments = f"--jaeger {shlex.quote(self.label)}"
        self.gaps: list[str] = []

    def search(self, window: Window, service: str | None) -> Iterator[Span]:
        """The spans of every trace that has a marker span in or near the window; some come twice."""
        start = max(SECOND, (window.since or 0) - _MARGIN)
        end = (time.time_ns() if window.until is None else window.until) + _MARGIN
        with self._connect() as http:
            services = self._services(http)
            if service is not None:
                services = [name for name in services if name == service]
            if not services:
                whose = f" of the service '{service}'" if service else ""
                raise OncallError(f"Jaeger at {self.label} holds no traces{whose}.")
            try:
                for name in services:
                    for operation in MARKERS:
                        spans = self._search(http, name, operation, start, end)
                        yield from (span for span in spans if service in (None, span.service))
            except OncallError as error:
                self.gaps.append(f"The search stopped at the service '{name}'. {error}")

    def trace(self, trace_id: str) -> Iterator[Span]:
        with self._connect() as http:
            # Otherwise a wrong URL would look like an unknown trace.
            self._services(http)
            yield from self._spans(http, f"traces/{trace_id}", {})

    def _search(
        self, http: httpx.Client, service: str, operation: str, start: int, end: int
    ) -> Iterator[Span]:
        seen: set[str] = set()
        pending = [(start, end)]
        while pending:
            if len(seen) >= self._limit:
                unsearched = min(pending[-1][1], time.time_ns())
                self.gaps.append(
                    f"Stopped after {len(seen):,} traces of '{service}' with a {operation} span; there may "
                    f"be more before {clock(unsearched)}. Shorten --since or raise --limit."
                )
                return
            start, end = pending.pop()
            query = {
                "query.service_name": service,
                "query.operation_name": operation,
                "query.start_time_min": rfc3339(start),
                "query.start_time_max": rfc3339(end),
                # The name depends on Jaeger's version.
                "query.num_traces": str(PAGE),
                "query.search_depth": str(PAGE),
            }
            traces, markers = set(), {}
            for span in self._spans(http, "traces", query):
                traces.add(span.trace_id)
                if span.name == operation and start <= (moment := span.start // 1000 * 1000) <= end:
                    markers[span.trace_id, span.span_id] = moment
                yield span
            seen |= traces
            # On Cassandra the limit counts matching spans, not traces.
            if max(len(traces), len(markers)) < PAGE:
                continue
            if moments := set(markers.values()) - {start, end}:
                middle = median_low(moments)
                pending += [(start, middle), (middle, end)]
            else:
                self.gaps.append(
                    f"More traces of '{service}' share one instant than a search returns, "
                    f"between {rfc3339(start)} and {rfc3339(end)}."
                )

    def _services(self, http: httpx.Client) -> list[str]:
        with self._get(http, "services", {}) as response:
            response.read()
        try:
            return sorted(map(str, response.raise_for_status().json().get("services") or ()))
        except (AttributeError, httpx.HTTPStatusError, TypeError, ValueError):
            raise OncallError(
                f"{self.label} does not serve Jaeger's /api/v3. Give the address of Jaeger's UI "
                "without /search or /trace, such as http://localhost:16686."
            ) from None

    def _spans(self, http: httpx.Client, path: str, query: dict[str, str]) -> Iterator[Span]:
        with self._get(http, path, query) as response:
            if response.status_code == httpx.codes.NOT_FOUND:
                return
            reader = Reader(response.iter_text())
            yield from reader.spans()
        if not reader.recognised:
            raise OncallError(f"Jaeger at {self.label} answered with something other than traces.")
        self.gaps += [f"In Jaeger's answer, {gap}" for gap in reader.gaps()]

    def _connect(self) -> httpx.Client:
        return httpx.Client(base_url=self._base, timeout=_TIMEOUT)

    @contextmanager
    def _get(self, http: httpx.Client, path: str, query: dict[str, str]) -> Iterator[httpx.Response]:
        """A streamed 200 or 404, which is how Jaeger says that it found nothing."""
        try:
            with http.stream("GET", f"api/v3/{path}", params=query) as response:
                if response.status_code not in (httpx.codes.OK, httpx.codes.NOT_FOUND):
                    raise OncallError(f"Jaeger at {self.label} answered {_refusal(response)}.")
                yield response
        except httpx.RequestError as error:
            raise OncallError(f"No answer from Jaeger at {self.label}: {error}.") from None


def _base_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 1 << 16:
            return url.copy_with(query=None, fragment=None)
    raise OncallError("--jaeger needs a URL such as http://localhost:16686.")


def _refusal(response: httpx.Response) -> str:
    try:
        reason = str(json.loads(response.read())["error"]["message"])
    except (LookupError, TypeError, ValueError):
        reason = response.reason_phrase
    return f"{response.status_code}: {reason[:200]}"
