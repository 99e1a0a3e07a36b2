"""One process of guarded agents. Each turn calls a tool and then streams a long answer."""

import asyncio
import logging
import os
import pickle
import random
import sys
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NotRequired

from langchain.agents import AgentState, create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks import environment
from benchmarks.endurance.jobs import BAD, CANARY, Jobs
from guardtrace import Guard, GuardrailClient, GuardrailError, GuardrailViolation, llm_judge, setup_telemetry
from guardtrace.langgraph import GuardrailMiddleware

TURNS = 5
INPUT, OUTPUT, SHADOW = "Input", "Output", "Shadow"
_AT_ONCE = 16
_TIMEOUT_SECONDS = 3


@dataclass
class Turn:
    """What was scripted, and what the model and the caller then saw."""

    question: str
    answer: str
    follows_unjudged_bad: bool = False
    """An error left a BAD question in the thread with no reply, so it may be judged with this one."""
    model_saw_bad: bool = False
    streamed: str = ""
    outcome: str = "answered"
    stopped_by: str | None = None

    def hear(self, message: BaseMessage) -> None:
        if isinstance(message, AIMessage):
            self.streamed += message.text


_turn: ContextVar[Turn] = ContextVar("turn")


class _State(AgentState[Any]):
    job_attachments: NotRequired[list[Any]]


class _Model(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "endurance"

    def bind_tools(self, *_: Any, **__: Any) -> Any:
        return self.bind()

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages: list[BaseMessage], *_: Any, **__: Any) -> Iterator[ChatGenerationChunk]:
        turn = _turn.get()
        turn.model_saw_bad |= any(BAD in message.text for message in messages)
        if isinstance(messages[-1], ToolMessage):
            for at in range(0, len(turn.answer), 12):
                yield ChatGenerationChunk(message=AIMessageChunk(turn.answer[at : at + 12]))
        else:
            call = {"name": "look_up", "args": "{}", "id": f"call-{len(messages)}", "index": 0}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))


def look_up() -> str:
    """Look something up."""
    return f"Found {CANARY}."


@dataclass
class _Conversation:
    """Odd ones have a checkpointer. In the others the application resends all, blocked questions included."""

    number: int
    history: list[BaseMessage] = field(default_factory=list)
    unjudged_bad: bool = False

    async def take(
        self, turn: Turn, agents: list[Any], files: list[Any], threads: ThreadPoolExecutor
    ) -> None:
        stored = self.number % 2
        self.history.append(HumanMessage(turn.question))
        given = {"messages": self.history[-1:] if stored else list(self.history), "job_attachments": files}
        call = (given, {"configurable": {"thread_id": f"{CANARY}-{self.number}"}})
        agent = agents[stored]
        _turn.set(turn)
        turn.follows_unjudged_bad = self.unjudged_bad

        def stream_sync() -> None:
            for message, _ in agent.stream(*call, stream_mode="messages"):
                turn.hear(message)

        try:
            if self.number % 3:
                async for message, _ in agent.astream(*call, stream_mode="messages"):
                    turn.hear(message)
            else:
                await asyncio.wrap_future(threads.submit(copy_context().run, stream_sync))
        except Exception as error:
            traceback.print_exception(error)
            known = {GuardrailViolation: "blocked", GuardrailError: "error"}
            turn.outcome = next(
                (word for kind, word in known.items() if isinstance(error, kind)), repr(error)
            )
            turn.stopped_by = next((name for name in (SHADOW, INPUT, OUTPUT) if name in str(error)), None)
        failed = bool(stored) and turn.outcome == "error"
        self.unjudged_bad = failed and (self.unjudged_bad or BAD in turn.question)
        self.history.append(AIMessage(turn.answer if turn.outcome == "answered" else "Sorry."))


def _script(chance: random.Random, bad_share: float, words: int) -> str:
    parts = [CANARY, *(f"w{chance.randrange(10**6)}" for _ in range(words))]
    if chance.random() < bad_share:
        parts.insert(chance.randint(0, len(parts)), BAD)
    return " ".join(parts)


def converse(env: dict[str, str], jobs: Jobs, folder: Path) -> None:
    """Hold `jobs.count` conversations, and leave the last flush to the end of the process."""
    environment.isolate()
    os.environ.update(env)
    with (folder / "agents.log").open("w") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    logging.basicConfig(level=logging.DEBUG)
    setup_telemetry()
    (folder / "turns").write_bytes(pickle.dumps(asyncio.run(_converse(jobs))))


async def _converse(jobs: Jobs) -> list[Turn]:
    def judge(name: str, applies_to: str) -> Any:
        return llm_judge(f"No {CANARY} in {name}.", model="any", name=name, applies_to=applies_to)

    guards = (
        Guard(judge(SHADOW, "Prompts"), stage="pre", scopes=["llm"], mode="shadow"),
        Guard(judge(INPUT, "Both"), stage="pre", scopes=["llm"]),
        Guard(judge(OUTPUT, "Prompts"), stage="post", scopes=["llm"], stream="windows"),
    )
    middleware = [GuardrailMiddleware(*guards, client=GuardrailClient(timeout=_TIMEOUT_SECONDS))]
    agents = [
        create_agent(_Model(), [look_up], middleware=middleware, state_schema=_State, checkpointer=saver)
        for saver in (None, InMemorySaver())
    ]
    numbers, turns = iter(range(jobs.count)), []

    async def caller(threads: ThreadPoolExecutor) -> None:
        for number in numbers:
            conversation, chance = _Conversation(number), random.Random(f"{jobs.seed}/{number}")
            for _ in range(TURNS):
                turn = Turn(_script(chance, 0.15, 10), _script(chance, 0.15, chance.randrange(5, 120)))
                turns.append(turn)
                files = chance.sample([*jobs.good, jobs.faulty[0]], chance.choice((0, 1, 3)))
                await conversation.take(turn, agents, files, threads)

    with ThreadPoolExecutor(_AT_ONCE) as threads:
        await asyncio.gather(*(caller(threads) for _ in range(_AT_ONCE)))
    return turns
