"""What can be checked of compose.yaml without Docker."""

import re

import pytest

from tests.dashboards.committed import ROOT, load

COMPOSE = load("compose.yaml")
SERVICES = COMPOSE["services"]


def defaults(path):
    """The variables that a configuration file reads, with their defaults."""
    return dict(re.findall(r"\$\{env:(\w+):-([^}]*)\}", (ROOT / path).read_text()))


def test_every_image_is_pinned_to_a_release():
    loose = [
        each["image"] for each in SERVICES.values() if not re.search(r":v?\d+\.\d+\.\d+$", each["image"])
    ]

    assert not loose


def test_the_collector_is_the_release_that_the_stack_tests_run():
    assert SERVICES["collector"]["image"].endswith(f":{load('scripts/build-stack.yaml')['dist']['version']}")


def test_ports_are_published_on_loopback_only():
    assert {port.split(":")[0] for each in SERVICES.values() for port in each.get("ports", ())} == {
        "127.0.0.1"
    }


def test_every_volume_exists():
    sources = {volume.split(":")[0] for each in SERVICES.values() for volume in each["volumes"]}

    assert {source for source in sources if not (ROOT / source).exists()} == set(COMPOSE["volumes"])


@pytest.mark.parametrize("name", ["collector", "jaeger", "prometheus"])
def test_a_server_is_started_on_a_file_that_is_mounted(name):
    config = re.search(r"/\S+\.yaml", " ".join(SERVICES[name]["command"]))[0]

    assert config in [volume.split(":")[1] for volume in SERVICES[name]["volumes"]]


@pytest.mark.parametrize(
    ("name", "config"), [("collector", "otel-collector.yaml"), ("jaeger", "deploy/jaeger.yaml")]
)
def test_a_server_reads_the_variables_and_has_the_ports_that_compose_gives_it(name, config):
    given = {variable for variable in SERVICES[name]["environment"] if not variable.startswith("OTEL_")}

    assert given <= defaults(config).keys()
    assert {port.split(":")[2] for port in SERVICES[name]["ports"]} <= set(defaults(config).values())


def test_the_collector_sends_to_the_port_that_jaeger_listens_on():
    port = defaults("deploy/jaeger.yaml")["JAEGER_OTLP_PORT"]

    assert defaults("otel-collector.yaml")["GUARDTRACE_JAEGER_ENDPOINT"] == f"127.0.0.1:{port}"
    assert SERVICES["collector"]["environment"]["GUARDTRACE_JAEGER_ENDPOINT"] == f"jaeger:{port}"


@pytest.mark.parametrize(
    ("path", "host"), [("deploy/targets.yaml", "127.0.0.1"), ("deploy/targets.compose.yaml", "collector")]
)
def test_prometheus_scrapes_the_ports_that_the_collector_listens_on(path, host):
    ports = defaults("otel-collector.yaml")

    assert {group["labels"]["job"]: group["targets"] for group in load(path)} == {
        "guardtrace": [f"{host}:{ports['GUARDTRACE_METRICS_PORT']}"],
        "other-scopes": [f"{host}:{ports['GUARDTRACE_OTHER_METRICS_PORT']}"],
        "otelcol": [f"{host}:{ports['GUARDTRACE_SELF_METRICS_PORT']}"],
    }
