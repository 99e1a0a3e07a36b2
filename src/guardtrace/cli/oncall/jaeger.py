"""Jaeger's HTTP API as a source of spans.

It has no paging, so a search that comes back full is split in two by time and asked again.
"""

import json
import shlex
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import median_low
from typing import Any

import httpx

from guardtrace.cli.oncall.reader import Reader
from guardtrace.cli.oncall.spans import OncallError, Query, Span, is_ours
from guardtrace.cli.window import DAY, SECOND, Window, rfc3339
from guardtrace.cli.wording import clock
from guardtrace.telemetry import names

PAGE = 500
"""Traces asked for in one search."""
SAMPLE = 100
"""Traces asked for in one search of a survey."""

_SURVEY_PAGES = 20
_BRIEF_PAGES = 4
# Jaeger searches by when a span began, but a report goes by when its evaluation ended.
_MARGIN = 600 * SECOND
_FINEST = SECOND // 100
_TIMEOUT = httpx.Timeout(60, connect=5)


class Jaeger:
    indexed = True

    def __init__(self, url: str, limit: int) -> None:
        """`limit` is how many traces to fetch for one service and query before giving up."""
        self._base = _base_url(url)
        self._limit = limit
        self._operations: dict[str, list[str]] = {}
        self.label = str(self._base.copy_with(userinfo=b"")).rstrip("/")
        self.arguments = f"--jaeger {shlex.quote(self.label)}"
        self.gaps: list[str] = []
        self.sampled = False

    def survey(self, window: Window, service: str | None, *, brief: bool = False) -> Iterator[Span]:
        start, end = _edges(window, margin=0)
        pages = _BRIEF_PAGES if brief else _SURVEY_PAGES

        def of_service(http: httpx.Client, name: str) -> Iterator[Span]:
            for operation in self._operations[name]:
                if operation.startswith(names.EVALUATION_SPAN):
                    query = Query(operation)
                    whole = yield from self._sample(http, name, query, start, end, pages)
                    self.sampled |= not whole
                    yield from self._sample(http, name, query, max(1000, start - DAY), start, pages // 4)

        return self._in_each_service(service, of_service, quietly=brief)

    def search(self, window: Window, service: str | None, queries: Sequence[Query]) -> Iterator[Span]:
        """The spans of every trace that has a match in or near the window; some come twice."""
        start, end = _edges(window)

        def of_service(http: httpx.Client, name: str) -> Iterator[Span]:
            for query in queries:
                yield from self._search(http, name, query, start, end)

        return self._in_each_service(service, of_service)

    def glance(self, window: Window, service: str | None, queries: Sequence[Query]) -> Iterator[Span]:
        start, end = _edges(window, margin=0)

        def of_service(http: httpx.Client, name: str) -> Iterator[Span]:
            for query in queries:
                yield from self._page(http, name, query, start, end, SAMPLE)

        return self._in_each_service(service, of_service, quietly=True)

    def trace(self, trace_id: str) -> Iterator[Span]:
        with self._connect() as http:
            # Otherwise a wrong URL would look like an unknown trace.
            self._services(http)
            with self._get(http, f"v3/traces/{trace_id}", {}) as response:
                yield from self._spans(response)

    def _in_each_service(
        self,
        only: str | None,
        read: Callable[[httpx.Client, str], Iterator[Span]],
        *,
        quietly: bool = False,
    ) -> Iterator[Span]:
        """What `read` gives for each service that has spans of ours. A failure is a gap, unless `quietly`."""
        with self._connect() as http:
            services = [name for name in self._services(http) if only in (None, name)]
            if not services:
                whose = f" of the service '{only}'" if only else ""
                raise OncallError(f"Jaeger at {self.label} holds no traces{whose}.")
            try:
                for name in services:
                    if name not in self._operations:
                        self._operations[name] = self._our_operations(http, name)
                    if self._operations[name]:
                        yield from (span for span in read(http, name) if only in (None, span.service))
            except OncallError as error:
                if not quietly:
                    self._note(f"The search stopped at the service '{name}'. {error}")

    def _sample(
        self, http: httpx.Client, service: str, query: Query, start: int, end: int, pages: int
    ) -> Generator[Span, None, bool]:
        """About `pages` pages of traces, spread over the time that has any. Returns whether that was all."""
        known: dict[str, int] = {}
        pending = deque([(start, end)])
        while pending and len(known) < pages * SAMPLE:
            start, end = pending.popleft()
            if (
                sum(start <= moment <= end for moment in known.values()) < SAMPLE
            ):  # Else it is known to be full.
                spans = list(self._page(http, service, query, start, end, SAMPLE))
                yield from spans
                known.update((span.trace_id, span.start) for span in spans if query.matches(span))
                if not _is_full(spans, query, start, end, SAMPLE):
                    continue
            if end - start < _FINEST:
                return False
            middle = (start + end) // 2000 * 1000
            pending += [(start, middle), (middle, end)]
        return not pending

    def _search(self, http: httpx.Client, service: str, query: Query, start: int, end: int) -> Iterator[Span]:
        seen: set[str] = set()
        pending = [(start, end)]
        while pending:
            if len(seen) >= self._limit:
                unsearched = min(pending[-1][1], time.time_ns())
                self._note(
                    f"Stopped after {len(seen):,} traces of '{service}' with {query}; there may "
                    f"be more before {clock(unsearched)}. Shorten --since or raise --limit."
                )
                return
            start, end = pending.pop()
            spans = list(self._page(http, service, query, start, end, PAGE))
            yield from spans
            seen.update(span.trace_id for span in spans)
            if not _is_full(spans, query, start, end, PAGE):
                continue
            if moments := set(_moments(spans, query, start, end)) - {start, end}:
                middle = median_low(moments)
                pending += [(start, middle), (middle, end)]
            else:
                self._note(
                    f"More traces of '{service}' share one instant than a search returns, "
                    f"between {rfc3339(start)} and {rfc3339(end)}."
                )

    def _page(
        self, http: httpx.Client, service: str, query: Query, start: int, end: int, size: int
    ) -> Iterator[Span]:
        attributes = json.dumps({query.attribute: query.value})
        if query.attribute:
            # Before 2.19, /api/v3 ignores attributes without saying so. The UI's own API does not.
            search = {"service": service, "tags": attributes, "start": start // 1000, "end": end // 1000}
            with self._get(http, "traces", search | {"limit": size}) as response:
                if response.status_code != httpx.codes.NOT_FOUND:
                    yield from self._spans(response)
                    return
        parameters = {
            ("service_name", "serviceName"): service,
            ("operation_name", "operationName"): query.operation,
            ("attributes",): query.attribute and attributes,
            ("duration_min", "durationMin"): query.longer_than and f"{query.longer_than}ns",
            ("start_time_min", "startTimeMin"): rfc3339(start),
            ("start_time_max", "startTimeMax"): rfc3339(end),
            ("num_traces", "search_depth", "searchDepth"): size,
        }
        # Each goes under the names of every version of Jaeger.
        search = {f"query.{name}": value for known, value in parameters.items() if value for name in known}
        with self._get(http, "v3/traces", search) as response:
            yield from self._spans(response)

    def _services(self, http: httpx.Client) -> list[str]:
        return self._names(http, "services", {}, str)

    def _our_operations(self, http: httpx.Client, service: str) -> list[str]:
        operations = self._names(http, "operations", {"service": service}, lambda each: str(each["name"]))
        return list(filter(is_ours, operations))

    def _names(
        self, http: httpx.Client, listing: str, parameters: dict[str, Any], name: Callable[[Any], str]
    ) -> list[str]:
        with self._get(http, f"v3/{listing}", parameters) as response:
            response.read()
        try:
            return sorted(set(map(name, response.raise_for_status().json().get(listing) or ())))
        except (AttributeError, httpx.HTTPStatusError, LookupError, TypeError, ValueError):
            raise OncallError(
                f"{self.label} does not serve Jaeger's /api/v3. Give the address of Jaeger's UI "
                "without /search or /trace, such as http://localhost:16686."
            ) from None

    def _spans(self, response: httpx.Response) -> Iterator[Span]:
        if response.status_code == httpx.codes.NOT_FOUND:
            return
        reader = Reader(response.iter_text())
        yield from reader.spans()
        if not reader.recognised:
            raise OncallError(f"Jaeger at {self.label} answered with something other than traces.")
        for gap in reader.gaps():
            self._note(f"In Jaeger's answer, {gap}")

    def _note(self, gap: str) -> None:
        if gap not in self.gaps:
            self.gaps.append(gap)

    def _connect(self) -> httpx.Client:
        return httpx.Client(base_url=self._base, timeout=_TIMEOUT)

    @contextmanager
    def _get(self, http: httpx.Client, path: str, query: dict[str, Any]) -> Iterator[httpx.Response]:
        """A streamed 200 or 404, which is how Jaeger says that it found nothing."""
        try:
            with http.stream("GET", f"api/{path}", params=query) as response:
                if response.status_code not in (httpx.codes.OK, httpx.codes.NOT_FOUND):
                    raise OncallError(f"Jaeger at {self.label} answered {_refusal(response)}.")
                yield response
        except httpx.RequestError as error:
            raise OncallError(f"No answer from Jaeger at {self.label}: {error}.") from None


def _edges(window: Window, margin: int = _MARGIN) -> tuple[int, int]:
    end = time.time_ns() if window.until is None else window.until
    return max(SECOND, (window.since or 0) - margin) // 1000 * 1000, (end + margin) // 1000 * 1000


def _moments(spans: list[Span], query: Query, start: int, end: int) -> list[int]:
    """When the matching spans began, to Jaeger's microsecond."""
    moments = {span[:2]: span.start // 1000 * 1000 for span in spans if query.matches(span)}
    return [moment for moment in moments.values() if start <= moment <= end]


def _is_full(spans: list[Span], query: Query, start: int, end: int, size: int) -> bool:
    """On Cassandra the limit counts matching spans, not traces."""
    return max(len({span.trace_id for span in spans}), len(_moments(spans, query, start, end))) >= size


def _base_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 1 << 16:
            return url.copy_with(query=None, fragment=None)
    raise OncallError("--jaeger needs a URL such as http://localhost:16686.")


def _refusal(response: httpx.Response) -> str:
    try:
        answer = json.loads(response.read())
        reason = str(answer["error"]["message"] if "error" in answer else answer["errors"][0]["msg"])
    except (LookupError, TypeError, ValueError):
        reason = response.reason_phrase
    return f"{response.status_code}: {reason[:200]}"
