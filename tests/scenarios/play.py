"""Plays a scenario as its application would: turn by turn, with reviews, outages and cancellations."""

import asyncio
import contextlib
import itertools
from unittest.mock import patch

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from tenacity import wait_none

from guardtrace import GuardrailClient, GuardrailError, GuardrailViolation
from guardtrace.sandbox import Fault
from tests.scenarios.actors import EMAIL, Script, ScriptedFailure
from tests.scenarios.build import Builder
from tests.scenarios.record import Record
from tests.support import judge

_MODES = ["values", "updates", "messages"]
_FAILURES_IN_AN_OUTAGE = 3
"""Few enough that the client does not stop asking."""


class _ReaderLeft(Exception):
    pass


def play(scenario, service):
    service.requests.clear()
    record = Record(scenario, service)
    with contextlib.ExitStack() as stack:
        # The summariser's retries have no setting for their wait.
        stack.enter_context(patch("langchain_core.runnables.retry.wait_exponential_jitter", wait_none))
        stack.callback(setattr, service, "chaos", None)
        _Application(scenario, service, record, stack).converse()
    return record


class _Application:
    def __init__(self, scenario, service, record, stack):
        self.scenario = scenario
        self.service = service
        self.record = record
        self.stack = stack
        self.script = Script(scenario, record)
        self.checkpointer = InMemorySaver() if scenario.memory == "checkpointer" else None
        self.config = {"configurable": {"thread_id": f"thread-{scenario.seed}"}} if self.checkpointer else {}
        self.history = []
        self.client = None
        self.agent = None
        self.task = None
        self.patience = None
        """How many parts of a stream the caller reads, if not all."""
        self.state = None
        self.pauses = ()

    def converse(self):
        for turn in (*self.scenario.turns, *self.scenario.spare_turns):
            self.script.begin(turn)
            self.record.note(f"--- turn {turn.number}: {_heading(turn)}")
            outcome = self._take(turn)
            if outcome in ("unguardable", "unexpected") or (turn.clean and outcome != "blocked"):
                return

    def _take(self, turn):
        prompts = [{"role": "user", "content": f"Please {prompt} for {EMAIL}"} for prompt in turn.prompts]
        self.service.chaos = self._chaos(turn)
        self.patience = turn.at * 2 if turn.trouble == "leave" else None
        outcome = self._attempt({"messages": [*self.history, *prompts]}, restart=turn.restart)
        self.service.chaos = self.patience = None
        if turn.trouble == "outage" and self.agent:  # Or two outages in a row would count as one long one.
            self.client.evaluate_sync(judge(), "Is the service back?")
        if self.checkpointer and self.agent:
            if self._read_thread().next and turn.again and outcome not in ("unguardable", "unexpected"):
                self.record.note("the caller tries again with invoke(None)")
                outcome = self._attempt(None)
                self._read_thread()
        elif outcome == "answered" and self.scenario.memory == "messages":
            self.history = self.state["messages"]
        else:
            answer = self.state["messages"][-1].text if outcome == "answered" else "Sorry."
            self.history = [*self.history, *prompts, {"role": "assistant", "content": answer}]
        return outcome

    def _read_thread(self):
        snapshot = self.agent.get_state(self.config)
        self.record.arrived("caller", "thread", _text(snapshot.values.get("messages")))
        return snapshot

    def _attempt(self, given, restart=False):
        try:
            if restart or self.agent is None:
                self.client = self.stack.enter_context(GuardrailClient(self.service.url, self.service.token))
                self.agent = Builder(self.scenario, self.script, self.client).agent(self.checkpointer)
            self._call(given)
            while self.pauses:
                self._resume(self.pauses)
        except (Exception, asyncio.CancelledError) as error:
            self.record.ended(_kind_of(error), error)
        else:
            self.record.ended("answered")
        return self.record.outcomes[-1].kind

    def _resume(self, pauses):
        def answer(decide):
            self._call(Command(resume={pause.id: self._review(pause.value, decide) for pause in pauses}))

        try:
            answer(self._decide)
        except GuardrailViolation as violation:
            is_decorated = self.scenario.form in ("graph", "decorators")
            if not is_decorated or (violation.scope, violation.stage) != ("agent", "pre"):
                raise
            self.record.note("the answer is blocked, and the run is still paused")
            answer(lambda _: {"type": "reject"})

    def _review(self, question, decide):
        decisions = [decide(action) for action in question["action_requests"]]
        self.record.note(f"the reviewer decides {decisions}")
        return {"decisions": decisions}

    def _decide(self, action):
        call = self.script.call_for(repr(action["args"]))
        if call is None or call.edit is None:
            return {"type": call.decision if call else "reject"}
        other = "send" if action["name"] == "lookup" else "lookup"
        name = other if call.decision == "redirect" else action["name"]
        return {"type": "edit", "edited_action": {"name": name, "args": {"text": f"{call.edit}"}}}

    def _chaos(self, turn):
        numbers = itertools.count(1)

        def fault():
            number = next(numbers)
            if turn.trouble == "outage" and turn.at <= number < turn.at + _FAILURES_IN_AN_OUTAGE:
                return Fault(status=500)
            if turn.trouble == "cancel" and number == turn.at and self.task:
                with contextlib.suppress(RuntimeError):  # The call has ended, and its loop is closed.
                    self.task.get_loop().call_soon_threadsafe(self.task.cancel)
                return Fault(delay=0.2)
            return None

        return fault

    def _call(self, given):
        self.state, self.pauses = None, ()
        if self.scenario.asynchronous:
            asyncio.run(self._acall(given))
        elif self.scenario.reading == "invoke":
            self._got_result(self.agent.invoke(given, self.config))
        else:
            with contextlib.closing(self.agent.stream(given, self.config, stream_mode=_MODES)) as parts:
                for part in parts:
                    self._got_part(*part)

    async def _acall(self, given):
        self.task = asyncio.current_task()
        if self.scenario.reading == "invoke":
            self._got_result(await self.agent.ainvoke(given, self.config))
        elif self.scenario.reading == "stream":
            async with contextlib.aclosing(
                self.agent.astream(given, self.config, stream_mode=_MODES)
            ) as parts:
                async for part in parts:
                    self._got_part(*part)
        else:
            stream = self.agent.astream_events(given, self.config, version="v2", stream_mode=_MODES[:2])
            async with contextlib.aclosing(stream) as events:
                async for event in events:
                    if event["event"] == "on_chain_stream" and not event["parent_ids"]:
                        self._got_part(*event["data"]["chunk"])
                    else:
                        self.record.arrived("caller", "stream", _text(event["data"]))

    def _got_result(self, result):
        self.state, self.pauses = result, result.get("__interrupt__", ())
        self.record.arrived("caller", "result", _text(result))

    def _got_part(self, mode, part):
        self.record.arrived("caller", "stream", _text(part))
        if mode == "values":
            self.state = part
        if mode == "updates" and part.get("__interrupt__"):
            self.pauses = (*self.pauses, *part["__interrupt__"])
        if self.patience is not None:
            self.patience -= 1
            if not self.patience:
                raise _ReaderLeft


def _text(value):
    """All the text in a value, as `repr` would give it, but several times sooner for messages."""
    if isinstance(value, dict):
        return _text(list(value.values()))
    if isinstance(value, list | tuple):
        return " ".join(map(_text, value))
    return _text(vars(value)) if hasattr(value, "content") else str(value)


def _kind_of(error):
    if isinstance(error, GuardrailViolation):
        return "blocked"
    if isinstance(error, GuardrailError):
        return {"config": "unguardable", "service_error": "outage"}.get(error.kind, "unexpected")
    if isinstance(error, asyncio.CancelledError | _ReaderLeft):
        return "cancelled"
    return "crashed" if isinstance(error, ScriptedFailure) else "unexpected"


def _heading(turn):
    notes = ["clean"] * turn.clean + ["after a restart"] * turn.restart
    notes += [f"{turn.trouble} at {turn.at}"] * bool(turn.trouble)
    return f"the user says {list(turn.prompts)}" + "".join(f", {note}" for note in notes)
