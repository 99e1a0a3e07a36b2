"""Starts two workers for each contender, and for LiteLLM a proxy for each worker."""

import asyncio
import contextlib
import sys
from dataclasses import dataclass
from importlib.metadata import version

from benchmarks.streaming import peers
from benchmarks.streaming.mocks import HOST
from benchmarks.streaming.processes import Child, free_port, running

REQUIREMENTS = {
    "piighost": [
        "piighost[crypto,langchain,sqlalchemy]==2.1.1",
        "langchain-openai",
        "langgraph-checkpoint-sqlite",
    ],
    "litellm": ["litellm==1.117.1"],
    "presidio-analyzer": ["presidio-analyzer==2.2.367", "presidio-anonymizer"],
}


@dataclass(frozen=True)
class Contender:
    mask: str
    """Its name in `worker.MASKS`."""
    workers: list[Child]
    urls: list[str]
    """Where each worker finds the model."""
    durability: str = "exit"
    """With "exit", LangGraph stores only the state that a turn ends with, and not its input."""


async def start(stack, model_url, pythons):
    """The contenders by name. `stack` ends their processes. Without `pythons`, the peers are left out."""

    async def two_workers(python):
        command = [python, "-m", "benchmarks.restoring.worker"]
        return [
            await stack.enter_async_context(running("A worker", command, peers.OFFLINE)) for _ in range(2)
        ]

    workers, direct = await two_workers(sys.executable), [f"{model_url}/v1"] * 2
    field = {
        "No mask": Contender("no_mask", workers, direct),
        "guardtrace": Contender("guardtrace", workers, direct),
    }
    if not pythons:
        return field
    field["guardtrace, default stage and durability"] = Contender(
        "guardtrace_by_default", workers, direct, "async"
    )
    own_workers = await two_workers(pythons["piighost"])
    name = f"piighost {peers.version(pythons['piighost'], 'piighost')}"
    field[f"{name}, default memory"] = Contender("piighost", own_workers, direct)
    field[f"{name}, SQL memory"] = Contender("piighost_with_sql", own_workers, direct)

    presidio = await stack.enter_async_context(_presidio(pythons["presidio-analyzer"]))
    name = f"LiteLLM {peers.version(pythons['litellm'], 'litellm')}"
    for scope in ("both", "input"):
        guardrails = {"presidio": _litellm_settings(presidio, scope)}
        proxies = [peers.litellm_proxy(pythons["litellm"], model_url, guardrails) for _ in workers]
        urls = await asyncio.gather(*map(stack.enter_async_context, proxies))
        field[f"{name}, scope `{scope}`"] = Contender("no_mask", workers, urls)

    field[f"LangChain {version('langchain')}, `PIIMiddleware`"] = Contender("langchain", workers, direct)
    return field


def _litellm_settings(presidio, scope):
    return {
        "guardrail": "presidio",
        "mode": "pre_call",
        "output_parse_pii": True,
        "pii_entities_config": {"EMAIL_ADDRESS": "MASK"},
        "presidio_analyzer_api_base": presidio,
        "presidio_anonymizer_api_base": presidio,
        **({} if scope == "both" else {"presidio_filter_scope": scope}),
    }


@contextlib.asynccontextmanager
async def _presidio(python):
    port = free_port()
    command = [python, "-m", "benchmarks.restoring.presidio_server", HOST, port]
    async with running("Presidio", command, peers.OFFLINE) as server:
        await server.listening(HOST, port)
        yield f"http://{HOST}:{port}"
