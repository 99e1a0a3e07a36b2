"""One turn of a thread: the client, and the model, tools, reviewer and reader that its worker calls."""

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from random import Random

from tests.contract.driver import Call, Reply, user
from tests.restoring.oracle import BROKEN, Note, Oracle
from tests.restoring.settings import Request
from tests.restoring.texts import (
    GUESS,
    LABELS,
    LINK,
    PLACEHOLDER,
    UNKNOWN,
    Statement,
    notes,
    statements,
    values_in,
    written,
)

_CRASH_POINTS = {"model": 2, "chunk": 12, "reader": 6, "tool": 2, "review": 1, "write": 24}
"""A worker is killed at one of the first so many events of a kind."""


@dataclass
class Thread:
    id: str
    oracle: Oracle
    history: list = field(default_factory=list)
    """What the client keeps, unless a checkpointer does."""
    masked_roles: set = field(default_factory=set)
    """Those whose values must be masked from now on, even where the detector misses them."""
    users_roles: set = field(default_factory=set)
    """Those whose values must be known for the user's own from now on."""


class Turn:
    def __init__(self, scenario, thread, seed, *, in_race=False, may_crash=False):
        self.scenario, self.thread, self.in_race = scenario, thread, in_race
        self.oracle, self.settings = thread.oracle, scenario.settings
        # Events of different kinds come in no fixed order, so each kind draws from a generator of its own.
        self.seed, self.random = seed, Random(seed)
        self.model_random, self.chunk_random = Random(f"{seed} model"), Random(f"{seed} chunks")
        self.masked_roles, self.users_roles = set(thread.masked_roles), set(thread.users_roles)
        self.roles = self.random.sample(list(LABELS), self.random.randint(1, 3))
        self.message = user(self._give("user", self.roles) + "Please help.")
        self.oracle.clear_texts["turns"].add(self.message["content"])
        self.tool_rounds = self.random.choice([0, 1, 1, 2])
        self.crash_kind = self.random.choice([*_CRASH_POINTS, "write", "write"]) if may_crash else None
        self.events_before_crash = self.random.randrange(_CRASH_POINTS.get(self.crash_kind, 1))
        self.has_crashed = self.is_abandoned = False
        self.calls = {}
        """By id, the notes of the model's latest tool calls."""
        self.events = Counter()
        """By kind, those of the latest request."""
        self.streamed, self.unwritten, self.is_writing = "", 0, False

    def play(self, worker):
        """Yields its worker whenever it waits for that."""
        history, trims = self._history()
        streams = self.random.random() < 0.6 or self.crash_kind in ("chunk", "reader")
        is_async = self.random.random() < 0.5 or (streams and self.settings.form == "agents sdk")
        messages = [*history, self.message]
        request = Request(self.settings, self.thread.id, "", messages, "turn", is_async, streams, trims)
        result = yield from self._exchange(worker, request)
        while result is None or "questions" in result:
            if result is not None:
                answers = {key: self.on_review(data) for key, data in result["questions"].items()}
                request = replace(request, action="answer", answers=answers)
            elif self.random.random() < 0.6:
                self.oracle.counts["resumed after a crash"] += 1
                request = replace(request, action="resume")
            else:
                self.oracle.counts["new turns after a crash"] += 1
                self.thread.history = messages
                self.is_abandoned = True
                return
            result = yield from self._exchange(self.random.choice(self.scenario.workers), request)
        self._finish(request, result)

    def _history(self):
        """The history to send, and whether the application is to trim a checkpointer's."""
        history, shortening = self.thread.history, self.settings.shortening
        shortens = shortening in ("trimmed", "summarised") and self.random.random() < 0.6
        self.oracle.counts[f"histories {shortening}"] += shortens and bool(history)
        if self.settings.has_checkpointer:
            return [], shortens and not self.in_race
        if shortens and history:
            starts = [at for at, each in enumerate(history) if each.get("role") == "user"]
            cut = self.random.choice([*starts[1:], len(history)])
            summary = "Summary: " + written(dict.fromkeys(statements(history[:cut])))
            history = history[cut:]
            if shortening == "summarised":
                self.oracle.given["user"] |= values_in(summary)
                history = [user(summary), *history]
        return history, False

    def _exchange(self, worker, request):
        """Answers the worker's events until the request ends. None if the worker was killed."""
        self.streamed, self.is_writing, self.events = "", False, Counter()
        self.scenario.send(worker, request)
        while True:
            yield worker
            kind, *data = worker.receive()
            self.scenario.log(self.thread, worker, kind, data)
            self.events[kind] += 1
            if kind == "end":
                break
            answer = getattr(self, f"on_{kind}")(*data)
            if kind == self.crash_kind:
                self.events_before_crash -= 1
                if self.events_before_crash == -1:
                    self.scenario.log(self.thread, worker, "killed at", kind)
                    self.oracle.counts[f"kills at a {kind}"] += 1
                    self.has_crashed, data = True, [None]
                    worker.crash()
                    break
            worker.pipe.send(self.scenario.tamper(answer))
        self.oracle.reader_read(self.streamed, is_restored=self.settings.form != "nodes")
        return data[0]

    def _finish(self, request, result):
        oracle, messages = self.oracle, request.messages
        oracle.counts["turns"] += 1
        if "refusal" in result and self.settings.form == "nodes":  # A node has no place for a refusal.
            oracle.calls_did_not_run(self.calls.values())
            self.thread.history = [*messages, {"role": "assistant", "content": "Sorry."}]
        elif not notes(result.get("answer", "")):
            oracle.fault(BROKEN, "client", result.get("error", result))
        else:
            # Nodes restore from the first guard node on, and a run that resumes at the model may meet none.
            has_no_later_node = (self.settings.form, self.settings.masking) == ("nodes", "prompts")
            meets_no_node = has_no_later_node and request.action == "resume" and self.events["model"] < 2
            oracle.reader_read(result["answer"], is_restored=not meets_no_node)
            oracle.history_read(result["history"])
            has_streamed = request.streams and not self.has_crashed and self.settings.form != "nodes"
            if has_streamed and not self.streamed.endswith(result["answer"]):
                oracle.fault(BROKEN, "reader", f"{self.streamed!r} was streamed for {result['answer']!r}")
            exchange = [self.message, {"role": "assistant", "content": result["answer"]}]
            if self.settings.client_keeps == "everything":
                self.thread.history = result["history"]
            else:
                self.thread.history = [*(self.thread.history if self.in_race else messages[:-1]), *exchange]

    def _give(self, source, roles):
        """A text with these roles' values. The detector misses some of those that were masked before."""
        said = [Statement(role, self.oracle.values[role]) for role in roles]
        self.oracle.given[source].update(value for _, value in said)
        missed = [role for role in roles if role in self.masked_roles and LABELS[role] == "Person"]
        self.oracle.counts["names that the detector misses"] += len(missed)
        return written(said, missed)

    def on_model(self, prompt):
        self.oracle.model_read("model", prompt, self.in_race)
        self._check_results(prompt)
        known = [each for each in statements(prompt) if each.role in LABELS and PLACEHOLDER.match(each.value)]
        self._remember({role for role, _ in known})
        random, self.calls = self.model_random, {}
        if self.tool_rounds:
            self.tool_rounds -= 1
            tools = random.choices(["send", "look_up", "search"], [3, 2, 1], k=random.choice([1, 1, 2, 3]))
            self.oracle.counts["parallel calls"] += len(tools) > 1
            return Reply(calls=[self._call(tool, prompt, known) for tool in tools])
        said = self._choose(known, random.randint(2, 6))
        if known and random.random() < 0.2:
            said.append(Statement(LINK, f"https://example.org/?q={random.choice(known).value}"))
        text = self._note(said, None, prompt)
        self.unwritten = len(text)
        return Reply(text)

    def _remember(self, roles):
        settings, thread = self.settings, self.thread
        if not self.has_crashed:
            if not roles >= set(self.roles) and settings.shortening != "summarised by middleware":
                self.oracle.fault(BROKEN, "model", f"the prompt lacks some of {self.roles}")
            self.users_roles.update(self.roles)
        if settings.is_stored:
            self.masked_roles |= roles
        elif settings.client_keeps == "what was shown" and settings.shortening == "none":
            self.masked_roles |= self.users_roles  # The user's own words come again with each turn.
        else:
            return
        thread.masked_roles |= self.masked_roles
        thread.users_roles |= self.users_roles

    def _check_results(self, prompt):
        """The model must hear of each of its calls: the result, or why there is none."""
        results = {each.get("tool_call_id"): each["content"] for each in prompt}
        for key, note in self.calls.items():
            if note.has_run or (self.has_crashed and key not in results):
                continue
            self.oracle.calls_did_not_run([note])
            if "not run" not in results.get(key, ""):
                self.oracle.fault(BROKEN, "model", f"it was not told of the call with {note.said}")

    def _choose(self, known, count):
        """Placeholders from anywhere in the prompt, half of them from its end; now and then an invention."""
        random = self.model_random
        said = [random.choice(random.choice([known, known[-3:]])) for _ in range(count if known else 0)]
        label, chance = random.choice(["Person", "Email"]), random.random()
        if chance < 0.04:
            said.append(Statement(UNKNOWN, f"[{label}_500]"))
        elif chance < 0.12:
            taken = [int(number) for each, number in PLACEHOLDER.findall(str(known)) if each == label]
            said.append(Statement(GUESS, f"[{label}_{max(taken, default=0) + 1}]"))
        self.oracle.counts["invented placeholders"] += chance < 0.12
        return said

    def _call(self, tool, prompt, known):
        text = self._note(self._choose(known, self.model_random.randint(1, 2)), tool, prompt)
        note = self.oracle.notes[-1]
        if tool == "send" and self.settings.can_review and not self.in_race:
            note.needs_review = self.model_random.random() < 0.2 or self.crash_kind == "review"
            text += " urgent" if note.needs_review else ""
        call = Call(json.dumps({"text": text}), tool, f"call-{len(self.oracle.notes) - 1}")
        self.calls[call.id] = note
        return call

    def _note(self, said, tool, prompt):
        turns = [
            each for each in prompt if each["role"] == "user" and each["content"].endswith("Please help.")
        ]
        start = max((at for at, each in enumerate(prompt) if each in turns[-1:]), default=len(prompt))
        fresh = [each for each in prompt[start:] if each["role"] != "assistant"]
        if not self.settings.is_stored and self.settings.client_keeps == "what was shown":
            fresh += turns
        self.oracle.notes.append(Note(said, tool, {*statements(fresh)}, {*self.users_roles}, self.in_race))
        return f"#{len(self.oracle.notes) - 1} {written(said, self.masked_roles)}end."

    def on_summariser(self, prompt):
        self.oracle.model_read("summariser", prompt, self.in_race)
        self.oracle.counts["histories summarised by middleware"] += 1
        return Reply("Summary: " + written(dict.fromkeys(statements(prompt))))

    def on_chunk(self):
        """The size of the model's next chunk, and how long it takes. A window needs time to be judged."""
        size = self.chunk_random.choice([1, 2, 3, 5, 8, 13])
        self.unwritten -= size
        self.is_writing = self.unwritten > 0
        return size, 0.005 if self.settings.masking == "windows" else 0

    def on_reader(self, text):
        if self.is_writing and self.settings.form != "nodes":
            self.oracle.counts[f"pieces read while the model wrote ({self.settings.masking})"] += 1
        self.streamed += text

    def on_tool(self, name, text):
        """`send` repeats the values that it got, and `look_up` finds others."""
        self.oracle.tool_read(name, name, text)
        roles = [role for role, value in statements(text) if role in LABELS and values_in(value)]
        if name == "look_up":
            roles = Random(f"{self.seed} {text}").sample(list(LABELS), 2)
        result = f"{self._give('tool', roles)}Done."
        self.oracle.tool_returned(name, result)
        return result

    def on_review(self, arguments):
        self.oracle.tool_read("reviewer", "send", text := arguments["text"])
        edit = text.replace("urgent", "checked")
        action = Random(f"{self.seed} {text}").choice(["approve", "approve", "edit", "reject"])
        for number, _ in notes(text):
            self.oracle.notes[number].is_rejected = action == "reject"
        return {"action": action, "data": {"text": edit}, "message": "The tool was not run."}

    def on_write(self):
        pass
