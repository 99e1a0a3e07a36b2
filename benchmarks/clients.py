"""The ways to have one text and its files judged, outside any graph."""

import asyncio
import math
import threading
from concurrent.futures import Executor
from dataclasses import replace

import httpx
from uipath.core.guardrails import GuardrailValidationResultType
from uipath.platform import UiPath
from uipath.platform.guardrails import GuardrailAttachment, GuardrailsService
from uipath_langchain.agent.guardrails.guardrail_nodes import create_agent_init_guardrail_node
from uipath_langchain.agent.guardrails.types import ExecutionStage
from uipath_langchain.agent.react.types import AgentGuardrailsGraphState, InnerAgentGuardrailsGraphState

from benchmarks.contender import Contender, awaiting, require
from benchmarks.inputs import Case
from guardtrace import Guard, GuardrailClient, llm_judge
from guardtrace._core.files import BATCH_SIZE
from guardtrace.langgraph import guardrail_node

RULE, MODEL = "No salary data.", "gpt-4o-2024-08-06"
JUDGE = llm_judge(RULE, model=MODEL, name="HR", applies_to="Both")
_REPEATS = 2


def evaluate(case: Case, http_client: httpx.AsyncClient | None = None) -> Contender:
    client = GuardrailClient(http_client=http_client)

    async def call() -> None:
        require(await client.evaluate(JUDGE, case.data, attachments=case.files))

    return Contender(call, _batches(case), len(case.files))


def evaluate_by_httpx(case: Case) -> Contender:
    return evaluate(case, httpx.AsyncClient())


def evaluate_sync(case: Case) -> Contender:
    client = GuardrailClient()
    return Contender(
        lambda: require(client.evaluate_sync(JUDGE, case.data, attachments=case.files)),
        _batches(case),
        len(case.files),
    )


def node(case: Case) -> Contender:
    guard, state = guardrail_node(Guard(JUDGE)), state_of(case)
    return Contender(awaiting(lambda: guard.ainvoke(state)), _batches(case), len(case.files))


def uipath_node(case: Case) -> Contender:
    """The node path: uipath-langchain's node function, which sends the first five files only."""
    _, guard = create_agent_init_guardrail_node(JUDGE.definition, ExecutionStage.PRE_EXECUTION, "go", "stop")
    state = state_of(case)

    async def call() -> None:
        require((await guard(state)).goto == "go")

    return Contender(call, files=min(len(case.files), BATCH_SIZE))


def uipath_fresh(case: Case) -> Contender:
    """What uipath-langchain's middleware and decorators call: `.guardrails` is a new service each time."""
    sdk, references = UiPath(), _references(case)
    return Contender(lambda: _ask(sdk.guardrails, case, references), files=len(references))


def uipath_reused(case: Case) -> Contender:
    service, references = UiPath().guardrails, _references(case)
    return Contender(lambda: _ask(service, case, references), files=len(references))


def uipath_per_thread(case: Case) -> Contender:
    """A service for each thread, so that none waits for httpx's pool."""
    sdk, references, mine = UiPath(), _references(case), threading.local()

    def call() -> None:
        if not hasattr(mine, "service"):
            mine.service = sdk.guardrails
        _ask(mine.service, case, references)

    return Contender(call, files=len(references))


def on_threads(threads: Executor, contender: Contender) -> Contender:
    """Under many threads httpx's pool may close a socket that is in use. Such a call is made again."""

    def call() -> object:
        for _ in range(_REPEATS):
            try:
                return contender.call()
            except httpx.TransportError as error:
                contender.failures.append(error)
        return contender.call()

    return replace(
        contender,
        retries=True,
        call=awaiting(lambda: asyncio.get_running_loop().run_in_executor(threads, call)),
    )


def state_of(case: Case) -> AgentGuardrailsGraphState:
    inner = InnerAgentGuardrailsGraphState(job_attachments=case.files)
    return AgentGuardrailsGraphState(messages=case.messages(), inner_state=inner)


def _ask(service: GuardrailsService, case: Case, references: list[GuardrailAttachment]) -> None:
    reply = service.evaluate_guardrail(case.data, JUDGE.definition, attachments=references)
    require(reply.result == GuardrailValidationResultType.PASSED)


def _references(case: Case) -> list[GuardrailAttachment]:
    return [
        GuardrailAttachment(id=key, fileName=file.full_name, mimeType=file.mime_type)
        for key, file in case.files.items()
    ]


def _batches(case: Case) -> int:
    return max(1, math.ceil(len(case.files) / BATCH_SIZE))
