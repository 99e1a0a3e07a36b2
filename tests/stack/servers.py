"""The real servers, on the committed configuration, with ports and folders of their own."""

import os
import random
import socket
import subprocess
from pathlib import Path

import httpx
import yaml

from tests.dashboards.committed import PANELS, ROOT, load
from tests.stack.waiting import eventually

BIN = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "guardtrace" / "bin"

http = httpx.Client(trust_env=False, timeout=30)

# Below the ephemeral range, so that no outgoing connection takes a port while its server restarts.
_ports = iter(random.SystemRandom().sample(range(20_000, 32_000), 12_000))


def free_port():
    for port in _ports:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
    raise AssertionError("no free port")


def binary(name):
    assert (BIN / name).exists(), f"{BIN / name} is missing: run scripts/build-stack"
    return str(BIN / name)


class Server:
    def __init__(self, folder, command, env, ready_url):
        self.folder = folder
        self.process = None
        self._command = command
        self._env = {name: str(value) for name, value in env.items()}
        self._ready_url = ready_url

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                self._command, cwd=self.folder, env=self._env, stdout=log, stderr=log
            )
        eventually(self._ready)
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait(30)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def _ready(self):
        assert self.process.poll() is None, self.log
        return http.get(self._ready_url).is_success


class Jaeger(Server):
    def __init__(self, folder, *overlays):
        env = {f"JAEGER_{name}_PORT": free_port() for name in ("OTLP", "HTTP", "GRPC")}
        self.otlp = f"127.0.0.1:{env['JAEGER_OTLP_PORT']}"
        self.url = f"http://127.0.0.1:{env['JAEGER_HTTP_PORT']}"
        command = [
            binary("jaeger"),
            *(f"--config={ROOT / path}" for path in ("deploy/jaeger.yaml", *overlays)),
        ]
        super().__init__(
            folder, command, {**env, "OTEL_TRACES_SAMPLER": "always_off"}, f"{self.url}/api/v3/services"
        )

    def trace(self, trace_id):
        return _spans(http.get(f"{self.url}/api/v3/traces/{trace_id}"))

    def search(self, service, operation=""):
        query = {
            "query.service_name": service,
            "query.operation_name": operation,
            "query.start_time_min": "2020-01-01T00:00:00Z",
            "query.start_time_max": "2100-01-01T00:00:00Z",
            "query.num_traces": 50_000,
        }
        return _spans(http.get(f"{self.url}/api/v3/traces", params=query))


def _spans(response):
    if response.status_code == httpx.codes.NOT_FOUND:
        return []
    resources = response.raise_for_status().json()["result"]["resourceSpans"]
    return [span for resource in resources for scope in resource["scopeSpans"] for span in scope["spans"]]


class Collector(Server):
    def __init__(self, folder, jaeger, *overlays):
        kinds = ("OTLP_GRPC", "OTLP_HTTP", "METRICS", "OTHER_METRICS", "SELF_METRICS", "HEALTH")
        address = {kind: f"127.0.0.1:{free_port()}" for kind in kinds}
        self.grpc_url = f"http://{address['OTLP_GRPC']}"
        self.url = f"http://{address['OTLP_HTTP']}"
        self.targets = {
            "guardtrace": address["METRICS"],
            "other-scopes": address["OTHER_METRICS"],
            "otelcol": address["SELF_METRICS"],
        }
        env = {f"GUARDTRACE_{kind}_PORT": address[kind].split(":")[1] for kind in kinds}
        env["GUARDTRACE_JAEGER_ENDPOINT"] = jaeger.otlp
        configs = [f"--config={ROOT / path}" for path in ("otel-collector.yaml", *overlays)]
        super().__init__(folder, [binary("otelcol"), *configs], env, f"http://{address['HEALTH']}")

    def exposed(self, job="guardtrace"):
        """The page that Prometheus scrapes."""
        accept = {"Accept": "application/openmetrics-text"}
        return http.get(f"http://{self.targets[job]}/metrics", headers=accept).raise_for_status().text


class Prometheus(Server):
    """The committed configuration and rules, but with these Collectors as targets, every second."""

    rules = ROOT / "dashboards/alerts.yaml"

    def __init__(self, folder, *collectors):
        config = load("deploy/prometheus.yaml")
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(self.rules)]
        targets = [
            {**group, "targets": [each.targets[group["labels"]["job"]] for each in collectors]}
            for group in load("deploy/targets.yaml")
        ]
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        (folder / "targets.yaml").write_text(yaml.safe_dump(targets))
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        command = [
            binary("prometheus"),
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=data",
            "--enable-feature=exemplar-storage",
            f"--web.listen-address={address}",
        ]
        super().__init__(folder, command, {}, f"{self.url}/-/ready")

    def api(self, path, **params):
        response = http.get(f"{self.url}/api/v1/{path}", params=params)
        assert response.is_success, response.text
        return response.json()["data"]

    def query(self, expr):
        return self.api("query", query=expr)["result"]

    def panel(self, title, **variables):
        """The number that a one-number panel shows."""
        (panel,) = [panel for panel in PANELS if panel["title"] == title]
        (result,) = self.query(interpolate(panel["targets"][0]["expr"], **variables))
        return float(result["value"][1])

    def firing(self, name):
        alerts = self.api("alerts")["alerts"]
        return [each for each in alerts if each["labels"]["alertname"] == name and each["state"] == "firing"]


def interpolate(expr, *, service=".*", guardrail=".*", span="1h", step="1s"):
    """Fill in the variables as Grafana would."""
    values = {"$service": service, "$guardrail": guardrail, "$__range": span, "$__interval": step}
    for name, value in values.items():
        expr = expr.replace(name, value)
    return expr
