"""Models that a tool, a task or other middleware calls inside a guarded run."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, before_model
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.types import Command, interrupt

from guardtrace import ConfigError, Guard, GuardrailViolation, LogAction
from guardtrace.langgraph import guardrail
from tests.langgraph.agents import Scripted, call, thread
from tests.langgraph.entering import (
    ANN,
    CLEAN,
    REMEDY,
    blocked_if_bad,
    clean_and_bad,
    clean_and_masked,
    guarded,
    mask,
    stream_into,
    sync_and_async,
    text_of,
)
from tests.langgraph.received import all_seen, last_prompt
from tests.support import BAD, inputs, judge


@sync_and_async
def test_a_helper_in_the_step_that_a_resume_starts_with_does_not_stream_what_is_blocked(way):
    def stream(shown, said):
        @before_model
        def think(state, runtime):
            interrupt("Go on?")
            Scripted(replies=[said]).invoke("Think.")

        agent = guarded(Scripted(), Guard(judge()), after=[think])
        agent.invoke({"messages": ["hi"]}, thread())
        stream_into(shown, agent, Command(resume=True), "messages", way)

    stream(shown := [], CLEAN)
    assert text_of(shown).endswith("done")
    with pytest.raises((GuardrailViolation, ConfigError)):
        stream(shown := [], BAD)
    assert BAD not in text_of(shown)


@pytest.mark.parametrize(("mode", "way"), [("updates", "sync"), ("updates", "async"), ("events", "async")])
def test_a_task_under_a_guarded_entrypoint_does_not_stream_what_is_blocked(mode, way):
    def stream(shown, said, *action):
        @task
        def write(question):
            return Scripted(replies=[said]).invoke(question).text

        @entrypoint(InMemorySaver())
        @guardrail(judge(), *action)
        def workflow(question):
            return write(question).result()

        stream_into(shown, workflow, "hi", mode, way)

    stream(shown := [], CLEAN, LogAction())
    assert CLEAN in repr(shown)
    with pytest.raises((GuardrailViolation, ConfigError)):
        stream(shown := [], BAD)
    assert BAD not in repr(shown)


@clean_and_bad
def test_a_model_that_gets_a_tools_config_in_a_plain_thread_is_guarded(run, said):
    helper = Scripted()

    @tool
    def research(config: RunnableConfig):
        """Research."""
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(helper.invoke, said, config).result().text

    agent = guarded(Scripted(replies=[call({}, name="research")]), Guard(judge()), tools=[research])
    with blocked_if_bad(said):
        run(agent, "hi")
    assert (said in all_seen(helper)) == (said == CLEAN)


@clean_and_masked
def test_a_model_inside_a_tool_gets_masked_data_or_the_error_names_the_remedy(run, said, masked):
    helper, problem = Scripted(), None

    @tool
    def research():
        """Research."""
        return helper.invoke(said).text

    try:
        run(guarded(Scripted(replies=[call({}, name="research")]), mask(), tools=[research]), "hi")
    except ConfigError as error:
        problem = str(error)
    assert ANN not in all_seen(helper)
    if problem and said == ANN:
        assert re.search(REMEDY, problem)
    else:
        assert last_prompt(helper) == [masked]


class Awaited(Scripted):
    """Needs no thread of its own in an async run."""

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        return self._generate(messages)


class RecordingExecutor(ThreadPoolExecutor):
    """Notes each job during which the service got a request."""

    def __init__(self, service):
        super().__init__()
        self.service, self.jobs_that_asked = service, []

    def submit(self, function, /, *arguments, **options):
        def job():
            before = len(self.service.requests)
            try:
                return function(*arguments, **options)
            finally:
                if len(self.service.requests) > before:
                    self.jobs_that_asked.append(function)

        return super().submit(job)


@pytest.mark.parametrize("nested", ["nothing", "model", "subagent", "summariser"])
def test_an_async_run_checks_nested_calls_without_the_default_executor(service, nested):
    helper = Awaited(replies=["From the helper."])

    @tool
    async def research():
        """Research."""
        if nested == "model":
            await helper.ainvoke("Think.")
        elif nested == "subagent":
            await create_agent(helper).ainvoke({"messages": ["Think."]})
        return "fine"

    summarise = SummarizationMiddleware(helper, trigger=("messages", 3), keep=("messages", 2))
    model, others = Awaited(replies=[call({}, name="research")]), [summarise] * (nested == "summariser")
    agent, executor = (
        guarded(model, Guard(judge()), tools=[research], after=others),
        RecordingExecutor(service),
    )

    async def converse():
        asyncio.get_running_loop().set_default_executor(executor)
        await agent.ainvoke({"messages": ["old", AIMessage("older"), "hi"]}, thread())

    asyncio.run(converse())
    assert ("From the helper." in repr(inputs(service))) == (nested != "nothing")
    assert not executor.jobs_that_asked
