"""Makes an environment of its own for each peer, and runs LiteLLM's proxy."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import venv
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.streaming.mocks import HOST
from benchmarks.streaming.processes import free_port, running
from benchmarks.streaming.scenario import KEY

FOLDER = Path.home() / ".cache" / "guardtrace" / "peers"
REQUIREMENTS = {"nemoguardrails": ["nemoguardrails==0.24.1"], "litellm": ["litellm==1.115.1"]}
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "NEMO_GUARDRAILS_NO_USAGE_STATS": "1",
    "LITELLM_TELEMETRY_DISABLED": "true",
    **{
        f"LITELLM_LOCAL_{each}": "True"
        for each in (
            "MODEL_COST_MAP",
            "ANTHROPIC_BETA_HEADERS",
            "AUTOROUTER_PRESETS",
            "BLOG_POSTS",
            "POLICY_TEMPLATES",
        )
    },
}
"""No usage reports, and no downloads."""


def environment(folder, package, pinned):
    """The Python of `folder/package`. That is made, with the requirements `pinned`, unless it is there."""
    home = Path(folder, package).absolute()
    python, unfinished = home / "bin" / "python", home / "unfinished"
    if python.exists() and not unfinished.exists():
        return python
    print(f"Installing {package} in {home}", file=sys.stderr)
    uv = shutil.which("uv")
    venv.create(home, symlinks=True, with_pip=not uv)
    unfinished.touch()
    with_uv = [uv, "pip", "install", "--compile-bytecode", "--python", python]
    pip = with_uv if uv else [python, "-m", "pip", "install"]
    subprocess.run([*pip, "--quiet", *pinned], check=True)
    if package == "litellm":
        # Its `proxy` extra does not always resolve. The proxy runs without LiteLLM's own add-ons,
        # and with any version of the library for single sign-on.
        extra = [each for each in _installed(python, package).requires if "extra == 'proxy'" in each]
        needed = [each.replace("extra == 'proxy'", "python_version > '3'") for each in extra]
        others = [each for each in needed if not each.startswith(("litellm", "fastapi-sso"))]
        subprocess.run([*pip, "--quiet", *pinned, *others, "fastapi-sso"], check=True)
    unfinished.unlink()
    return python


def version(python, package):
    return _installed(python, package).version


def _installed(python, package):
    paths = [str(each) for each in python.parent.parent.glob("lib/*/site-packages")]
    return next(iter(distributions(name=package, path=paths)))


@contextlib.asynccontextmanager
async def litellm_proxy(python, url, guardrails):
    """Yields its base URL. `url` is that of the mocks, and `guardrails` has each one's settings by name."""
    model = {"model": "openai/writer", "api_base": f"{url}/v1", "api_key": "unused"}
    config = {
        "model_list": [{"model_name": "writer", "litellm_params": model}],
        "guardrails": [
            {"guardrail_name": name, "litellm_params": {**settings, "default_on": True}}
            for name, settings in guardrails.items()
        ],
        "general_settings": {"master_key": KEY},
    }
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(Path(__file__).with_name("litellm_judge.py"), folder)
        (path := Path(folder, "config.yaml")).write_text(json.dumps(config))
        command = [python.with_name("litellm"), "--config", path, "--host", HOST, "--port", port]
        async with running("LiteLLM's proxy", command, {**OFFLINE, "JUDGE_URL": url}, folder) as proxy:
            await proxy.listening(HOST, port)
            yield f"http://{HOST}:{port}/v1"
