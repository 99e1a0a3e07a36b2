"""The CPU of the checks, actions and modes that uipath-langchain has no counterpart for."""

from collections.abc import Callable, Iterator
from functools import partial

from langchain.agents import create_agent

from benchmarks import agents, inputs
from benchmarks.bench import Bench
from benchmarks.clients import JUDGE
from benchmarks.contender import Contender, awaiting, require
from benchmarks.inputs import Case
from benchmarks.results import Result, Table
from benchmarks.service import FORBIDDEN
from guardtrace import Guard, GuardrailClient, MaskAction, RefuseAction, custom_check, pii
from guardtrace.guards.shadow import queue
from guardtrace.langgraph import GuardrailMiddleware

_MANY = 20
_LOCAL_PII = pii(["Email", "PhoneNumber", "CreditCardNumber"], local=True)
_WITH_ADDRESSES = inputs.ENGLISH * 20 + " ann@example.com "


def run(bench: Bench) -> Iterator[Result]:
    builders: dict[str, Callable[[Case], Contender]] = {
        "`enforce`": partial(_enforce, Guard(JUDGE), 1),
        "`enforce`, `custom_check`": partial(_enforce, Guard(custom_check(_is_forbidden, name="Own")), 0),
        "`enforce`, local PII, masking": partial(_enforce, Guard(_LOCAL_PII, MaskAction()), 0),
        f"`evaluate_many` of {_MANY}": _many,
        "agent, unguarded": partial(_agent, None, 0),
        "agent, a blocking guard": partial(_agent, Guard(JUDGE), 2),
        "agent, `RefuseAction`": partial(_agent, Guard(JUDGE, RefuseAction("No.")), 2),
        "agent, `run_in_parallel`": partial(_agent, Guard(JUDGE, run_in_parallel=True), 2),
        "agent, local PII, masking": partial(_agent, Guard(_LOCAL_PII, MaskAction()), 0),
        "agent, shadow": partial(_agent, Guard(JUDGE, mode="shadow"), 2),
        "agent, off": partial(_agent, Guard(JUDGE, mode="off"), 0),
    }
    rows: dict[str, dict[str, float]] = {name: {} for name in builders}
    for size in bench.pick((2000, 100_000, 1_000_000), quick=(2000,)):
        case = Case(inputs.text(size, _WITH_ADDRESSES))
        contenders = {name: build(case) for name, build in builders.items()}
        for name, cost in bench.cpu_ms(contenders, rounds=5, seconds=0.08).items():
            rows[name][f"{size:,}"] = cost
    yield Table("CPU for one call, by bytes of input (ms)", rows)


def _is_forbidden(text: str) -> bool:
    return FORBIDDEN in text


def _enforce(guard: Guard, requests: int, case: Case) -> Contender:
    return Contender(awaiting(partial(GuardrailClient().enforce, guard, case.data)), requests)


def _many(case: Case) -> Contender:
    client = GuardrailClient()

    async def call() -> None:
        async for result in client.evaluate_many(JUDGE, [case.data] * _MANY):
            require(result)

    return Contender(call, _MANY)


def _agent(guard: Guard | None, requests: int, case: Case) -> Contender:
    agent = create_agent(agents.Model(), middleware=[GuardrailMiddleware(guard)] if guard else [])

    async def call() -> None:
        await agent.ainvoke({"messages": case.messages()})
        queue.drain()  # A shadow guard's work belongs to this call.

    return Contender(call, requests)
