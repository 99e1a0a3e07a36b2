"""Counts are exact for a fleet of short processes, as the dashboards and alerts read them."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from opentelemetry.sdk.metrics.export import AggregationTemporality

from tests.stack.senders import Process, post, trace_id
from tests.stack.servers import Collector, Jaeger, Prometheus
from tests.stack.waiting import eventually

HOUR = 3600 * 10**9


def set_clock_wrong(message, by):
    for metric in message.resource_metrics[0].scope_metrics[0].metrics:
        for point in getattr(metric, metric.WhichOneof("data")).data_points:
            point.start_time_unix_nano += by
            point.time_unix_nano += by


def series(prometheus, service):
    return prometheus.query(f'{{job="guardtrace", service_name="{service}"}}')


def durations(prometheus, service):
    found = prometheus.query(f'sum(guardrail_evaluation_duration_seconds_count{{service_name="{service}"}})')
    return sum(float(each["value"][1]) for each in found)


def test_overlapping_processes_with_wrong_clocks_add_up_exactly_in_the_same_series(stack):
    Process("fleet").fall_back().send_metrics(stack.collector)
    eventually(lambda: stack.prometheus.panel("Fallbacks", service="fleet"), 1)
    eventually(lambda: durations(stack.prometheus, "fleet"), 1)
    series_of_one = len(series(stack.prometheus, "fleet"))

    chance = random.Random(0)
    counts = [chance.randint(1, 3) for _ in range(1000)]
    messages = [Process("fleet", version=f"0.{count}").fall_back(count).collect_metrics() for count in counts]
    for message in messages:
        set_clock_wrong(message, chance.randint(-HOUR, HOUR))
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(lambda message: post(stack.collector, "metrics", message), messages))

    eventually(lambda: stack.prometheus.panel("Fallbacks", service="fleet"), 1 + sum(counts))
    eventually(lambda: durations(stack.prometheus, "fleet"), 1 + sum(counts))
    assert len(series(stack.prometheus, "fleet")) == series_of_one
    assert "target_info" not in stack.collector.exposed()


def test_processes_that_send_running_totals_are_counted_once(stack):
    processes = [Process("totals", AggregationTemporality.CUMULATIVE) for _ in range(20)]
    for times in (1, 0, 2):
        for process in processes:
            process.fall_back(times).send_metrics(stack.collector)
    Process("totals").fall_back(1000).send_metrics(stack.collector)

    eventually(lambda: stack.prometheus.panel("Fallbacks", service="totals"), 1060)
    eventually(lambda: durations(stack.prometheus, "totals"), 1060)


def test_a_fallback_after_a_quiet_spell_counts_as_one(stack):
    def lately():
        return stack.prometheus.panel("Fallbacks", service="quiet", span="8s")

    Process("quiet").fall_back(3).send_metrics(stack.collector)
    eventually(lately, 3)
    eventually(lately, 0)

    Process("quiet").fall_back().send_metrics(stack.collector)

    assert eventually(lately) == 1


def test_the_exemplar_is_the_latest_fallback_not_the_first(stack):
    def exemplars():
        query = 'guardrail_fallbacks_total{service_name="example"}'
        found = stack.prometheus.api("query_exemplars", query=query, start=0, end=time.time() + 60)
        return [exemplar["labels"]["trace_id"] for each in found for exemplar in each["exemplars"]]

    sent = []
    for _ in range(2):
        process = Process("example")
        with process.tracer.start_as_current_span("apply_guardrail HR") as span:
            process.fall_back().send_metrics(stack.collector)
        sent.append(trace_id(span))
        eventually(exemplars, sent)


def test_one_fallback_before_a_collector_restart_and_one_after_make_two(make):
    collector = make(Collector, make(Jaeger)).start()
    prometheus = make(Prometheus, collector).start()
    Process("agent").fall_back().send_metrics(collector)
    eventually(lambda: prometheus.panel("Fallbacks"), 1)

    collector.stop()
    collector.start()
    Process("agent").fall_back().send_metrics(collector)

    eventually(lambda: prometheus.panel("Fallbacks"), 2)
    eventually(lambda: [float(alert["value"]) for alert in prometheus.firing("GuardrailFallback")], [2])


def test_fallbacks_while_prometheus_is_down_are_counted_when_it_returns(make):
    collector = make(Collector, make(Jaeger)).start()
    prometheus = make(Prometheus, collector).start()
    Process("agent").fall_back().send_metrics(collector)
    eventually(lambda: prometheus.panel("Fallbacks"), 1)

    prometheus.stop()
    Process("agent").fall_back(2).send_metrics(collector)
    prometheus.start()

    eventually(lambda: prometheus.panel("Fallbacks"), 3)
