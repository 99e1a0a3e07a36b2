"""An application around a LangGraph agent: it invokes or streams it, and answers its pauses."""

import contextlib

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, Interrupt

from guardtrace import GuardrailViolation
from tests.scenarios.forms.application import Application
from tests.scenarios.forms.langgraph_agents import Builder

_MODES = ["values", "updates", "messages", "tools"]
_MOST_PAUSES = 30


class LangGraphApplication(Application):
    def __init__(self, scenario, service, record, stack):
        super().__init__(scenario, service, record, stack)
        self.checkpointer = InMemorySaver() if scenario.stored else None
        self.config = {"configurable": {"thread_id": self.thread}} if scenario.stored else {}
        self.pauses = ()

    def build(self, guards):
        return Builder(self.scenario, guards, self.script, self.client).agent(self.checkpointer)

    def with_file(self, message, file):
        if file.is_embedded:
            return super().with_file(message, file)
        held = self.service.add_file(f"{file.id}.txt", f"{file}")
        attached = {"id": held["id"], "full_name": held["fileName"], "mime_type": held["mimeType"]}
        return {**message, "attachments": [attached]}

    def run(self, messages):
        self._call(messages and {"messages": messages})
        for _ in range(_MOST_PAUSES):
            if not self.pauses:
                last = self.messages[-1] if self.messages else None
                return last.text if last and last.type == "ai" and not last.tool_calls else None
            self._resume(self.pauses)
        raise RuntimeError("the run pauses again and again")

    def after_run(self, turn):
        if not self.checkpointer:
            super().after_run(turn)
        elif self.agent:
            hopeless = self.record.outcomes[-1].kind in ("unguardable", "unexpected")
            if self._read_thread().next and turn.again and not hopeless:
                self.record.note("the caller tries again with invoke(None)")
                self.attempt(None)
                if self.agent:
                    self._read_thread()

    def _read_thread(self):
        snapshot = self.agent.get_state(self.config)
        if snapshot.interrupts:  # The caller left before it heard of the pause.
            self.record.paused_turns.add(self.record.turn)
        self.record.arrived("caller", "thread", _text(snapshot.values.get("messages")))
        return snapshot

    def _resume(self, pauses):
        self.record.paused_turns.add(self.record.turn)
        from_a_guard = any(map(_is_from_a_guard, pauses))
        deploy = self.scenario.deploy
        if from_a_guard and deploy and deploy.before_turn is None and not self.record.version:
            self.deploy()
            self.record.process += 1
            self.start()

        def answer(decide):
            self._call(Command(resume={pause.id: self._answer(pause, decide) for pause in pauses}))

        try:
            answer(self._decide)
        except GuardrailViolation as violation:
            is_decorated = self.scenario.form in ("graph", "decorators")
            if from_a_guard or not is_decorated or (violation.scope, violation.stage) != ("agent", "pre"):
                raise
            self.record.note("the answer is blocked, and the run is still paused")
            answer(lambda _: {"type": "reject"})

    def _answer(self, pause, decide):
        if _is_from_a_guard(pause):
            return self.script.review(pause.value)
        decisions = [decide(action) for action in pause.value["action_requests"]]
        self.record.note(f"the human in the loop decides {decisions}")
        return {"decisions": decisions}

    def _decide(self, action):
        call = self.script.call_for(repr(action["args"]))
        if call is None or call.edit is None:
            return {"type": call.decision if call else "reject"}
        self.record.wrote("reviewer", call.edit)
        other = "send" if action["name"] == "lookup" else "lookup"
        name = other if call.decision == "redirect" else action["name"]
        return {"type": "edit", "edited_action": {"name": name, "args": {"text": f"{call.edit}"}}}

    def _call(self, given):
        self.messages, self.pauses = [], ()
        if self.scenario.asynchronous:
            self.run_cancellable(self._acall(given))
        elif self.scenario.reading == "invoke":
            self._got_result(self.agent.invoke(given, self.config))
        else:
            with contextlib.closing(self.agent.stream(given, self.config, stream_mode=_MODES)) as parts:
                for part in parts:
                    self._got_part(*part)

    async def _acall(self, given):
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
                    elif not isinstance(event["data"].get("input"), Command):  # That echoes our own answer.
                        self.record.arrived("caller", "stream", _text(event["data"]))

    def _got_result(self, result):
        result = result or {}
        self.messages, self.pauses = result.get("messages", []), result.get("__interrupt__", ())
        self.record.arrived("caller", "pause" if self.pauses else "result", _text(result))

    def _got_part(self, mode, part):
        if mode == "values":
            self.messages = part.get("messages", [])
        if mode == "updates" and part.get("__interrupt__"):
            self.pauses = (*self.pauses, *part["__interrupt__"])
        self.read_part(_text(part))


def _is_from_a_guard(pause):
    return "guardrail" in pause.value


def _text(value):
    """All the text in a value, as `repr` would give it, but several times sooner for messages."""
    if isinstance(value, dict):
        return _text(list(value.values()))
    if isinstance(value, list | tuple):
        return " ".join(map(_text, value))
    if isinstance(value, Interrupt) and _is_from_a_guard(value):
        return ""  # The question is for the reviewer, who must see the data.
    return _text(vars(value)) if hasattr(value, "content") else str(value)
