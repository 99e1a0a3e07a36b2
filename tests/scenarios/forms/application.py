"""What the application does in every form: it takes turns, through restarts, outages and cancellations."""

import asyncio
import contextlib
import itertools
from abc import ABC, abstractmethod

from guardtrace import GuardrailClient, GuardrailError, GuardrailViolation
from guardtrace.sandbox import Fault
from tests.scenarios.guards import REFUSAL
from tests.scenarios.script import Script, ScriptedFailure, new_id
from tests.support import judge

_FAILURES_IN_AN_OUTAGE = 3
"""Few enough that the client does not stop asking."""


class _ReaderLeft(Exception):
    pass


class Application(ABC):
    def __init__(self, scenario, service, record, stack):
        self.scenario = scenario
        self.service = service
        self.record = record
        self.stack = stack
        self.script = Script(scenario, record)
        self.thread = new_id()
        self.history = []
        self.messages = []
        """The conversation as the last run gave it back."""
        self.client = None
        self.agent = None
        self._prompts = []
        self._task = None
        self._patience = None
        """How many parts of a stream the caller reads, if not all."""

    @abstractmethod
    def build(self, guards):
        """The agent under these planned guards."""

    @abstractmethod
    def run(self, messages):
        """Runs the agent to its end, and returns its answer's text, or `None` if it gave no answer."""

    def after_run(self, turn):
        self.history = self._next_history(self.record.outcomes[-1])

    def converse(self):
        deploy = self.scenario.deploy
        for turn in (*self.scenario.turns, *self.scenario.spare_turns):
            if deploy and deploy.before_turn == turn.number:
                self.deploy()
            self.script.begin(turn)
            self.record.note(f"--- turn {turn.number}: {_heading(turn)}")
            self._take(turn)
            outcome = self.record.outcomes[-1].kind
            if outcome in ("unguardable", "unexpected"):
                return
            if turn.clean and outcome not in ("blocked", "refused"):
                return

    def deploy(self):
        self.record.deployed(self.scenario.deploy.guards)
        self.agent = None

    def start(self):
        if self.agent is None:
            self.client = self.stack.enter_context(GuardrailClient(self.service.url, self.service.token))
            self.agent = self.build(self.record.versions[-1])

    def attempt(self, messages):
        try:
            self.start()
            answer = self.run(messages)
        except (Exception, asyncio.CancelledError) as error:
            self.record.ended(self.kind_of(error), error=error)
        else:
            self.record.ended("refused" if answer == REFUSAL else "answered", answer)

    def run_cancellable(self, coroutine):
        async def main():
            self._task = asyncio.current_task()
            return await coroutine

        return asyncio.run(main())

    def read_part(self, text):
        self.record.arrived("caller", "stream", text)
        if self._patience is not None:
            self._patience -= 1
            if not self._patience:
                raise _ReaderLeft

    def prompts(self, turn):
        """The user's messages, in OpenAI's chat format."""
        messages = [{"role": "user", "content": f"Please {prompt} now."} for prompt in turn.prompts]
        if turn.file:
            messages[-1] = self.with_file(messages[-1], turn.file)
        return messages

    def with_file(self, message, file):
        if file.kind == "image":
            block = {"type": "image_url", "image_url": {"url": file.data_url}}
        else:
            block = {"type": "file", "file": {"filename": "scan.pdf", "file_data": file.data_url}}
        return {**message, "content": [{"type": "text", "text": message["content"]}, block]}

    def reviewer(self):
        async def review(question):
            return self.script.review(question)

        return review if self.scenario.asynchronous and self.scenario.variant else self.script.review

    def kind_of(self, error):
        if isinstance(error, GuardrailViolation):
            return "blocked"
        if isinstance(error, GuardrailError):
            return {"config": "unguardable", "service_error": "outage"}.get(error.kind, "unexpected")
        if isinstance(error, asyncio.CancelledError | _ReaderLeft):
            return "cancelled"
        return "crashed" if isinstance(error, ScriptedFailure) else "unexpected"

    def _take(self, turn):
        if turn.restart:
            self.agent = None
        self.record.process += self.agent is None
        self.record.wrote("user", *turn.prompts, turn.file)
        self.record.wrote("application", turn.context)
        self._prompts = self.prompts(turn)
        self.service.chaos = self._chaos(turn)
        self._patience = turn.at * 2 if turn.trouble == "leave" else None
        self.attempt([*self.history, *self._prompts])
        self.service.chaos = self._patience = None
        if turn.trouble == "outage" and self.agent:  # Or two outages in a row would count as one long one.
            self.client.evaluate_sync(judge(), "Is the service back?")
        self.after_run(turn)

    def _next_history(self, outcome):
        if outcome.answer and self.scenario.history == "messages":
            return self.messages
        return [*self.history, *self._prompts, {"role": "assistant", "content": outcome.answer or "Sorry."}]

    def _chaos(self, turn):
        numbers = itertools.count(1)

        def fault():
            number = next(numbers)
            if turn.trouble == "outage" and turn.at <= number < turn.at + _FAILURES_IN_AN_OUTAGE:
                return Fault(status=500)
            if turn.trouble == "cancel" and number == turn.at and self._task:
                with contextlib.suppress(RuntimeError):  # The call has ended, and its loop is closed.
                    self._task.get_loop().call_soon_threadsafe(self._task.cancel)
                return Fault(delay=0.2)
            return None

        return fault


def _heading(turn):
    notes = [f"with {turn.file}"] * bool(turn.file) + ["clean"] * turn.clean
    notes += ["after a restart"] * turn.restart + [f"{turn.trouble} at {turn.at}"] * bool(turn.trouble)
    return f"the user says {list(turn.prompts)}" + "".join(f", {note}" for note in notes)
