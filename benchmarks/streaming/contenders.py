"""Each way to read a checked answer, in a process of its own."""

import contextlib
import itertools
import sys
from dataclasses import dataclass

from benchmarks.streaming import peers
from benchmarks.streaming.mocks import Lane
from benchmarks.streaming.processes import Child, running


@dataclass(frozen=True)
class Run:
    times: list[float]
    text: str
    judged: list[str]
    cpu: float

    def figures(self):
        pauses = [after - before for before, after in itertools.pairwise(self.times)]
        return {
            "First token": self.times[0],
            "Last token": self.times[-1],
            "Longest pause": max(pauses, default=0.0),
            "Requests": len(self.judged),
            "Characters": sum(map(len, self.judged)),
        }


@dataclass(frozen=True)
class Contender:
    lane: Lane
    reader: Child

    async def run(self, scenario):
        self.lane.scenario, self.lane.judged = scenario, []
        read = await self.reader.ask()
        text = "".join(text for _, text in read["pieces"])
        if not scenario.planted and text != scenario.text:
            raise self.reader.failure(
                f"gave {len(text)} characters of a clean answer of {len(scenario.text)}"
            )
        return Run([at for at, _ in read["pieces"]], text, self.lane.judged, read["cpu"])


@contextlib.asynccontextmanager
async def langchain(lane, *arguments, url=None):
    command = [sys.executable, "-m", "benchmarks.streaming.langchain_reader", url or f"{lane.url}/v1"]
    variables = {"UIPATH_URL": f"{lane.url}/tenant", "UIPATH_ACCESS_TOKEN": "benchmark-token"}
    async with running(" ".join(arguments), [*command, *arguments], variables) as reader:
        yield Contender(lane, reader)


@contextlib.asynccontextmanager
async def nemo(lane, python):
    command = [python, "-m", "benchmarks.streaming.nemo_reader", f"{lane.url}/v1"]
    async with running("NeMo Guardrails", command, peers.OFFLINE) as reader:
        yield Contender(lane, reader)


@contextlib.asynccontextmanager
async def litellm(lane, python):
    judges = {
        mode: {"guardrail": "litellm_judge.Judge", "mode": mode} for mode in ("during_call", "post_call")
    }
    async with (
        peers.litellm_proxy(python, lane.url, judges) as url,
        langchain(lane, "model", "async", "unguarded", url=url) as contender,
    ):
        yield contender
