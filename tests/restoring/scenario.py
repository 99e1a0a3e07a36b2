"""Plays one seed: three threads that take turns on two workers, perhaps while the key is rotated."""

import contextlib
import uuid
from collections import Counter
from dataclasses import dataclass, replace
from multiprocessing.connection import wait
from random import Random

import psycopg

from guardtrace.sandbox import Sandbox
from tests.postgres import server
from tests.restoring.database import Database
from tests.restoring.oracle import BROKEN, LEAK, Oracle
from tests.restoring.settings import Request, draw_settings
from tests.restoring.texts import EMAILS, LABELS, NAMES, values_in
from tests.restoring.turn import Thread, Turn
from tests.restoring.worker import Worker

OLD, NEW = "the key that is retired", "the key that replaces it"
ROTATION = [(OLD, OLD), (f"{OLD},{NEW}", f"{NEW},{OLD}"), (f"{NEW},{OLD}", f"{NEW},{OLD}"), (NEW, NEW)]
"""For each round of turns, the keys of the two workers."""


@dataclass
class Deployment:
    workers: list
    database: Database
    service: Sandbox


@contextlib.contextmanager
def deployed():
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(server.running()).create_database("restoring")
        database = Database(stack.enter_context(psycopg.connect(address, autocommit=True)))
        service = stack.enter_context(Sandbox())
        workers = [Worker(address, service.env) for _ in range(2)]
        for worker in workers:
            stack.callback(worker.kill)
        yield Deployment(workers, database, service)


class Scenario:
    """`tamper` may change each request and answer on its way to a worker. The oracle is not told."""

    def __init__(self, seed, deployment, tamper=lambda message: message, **settings):
        self.seed, self.deployment, self.workers, self.tamper = seed, deployment, deployment.workers, tamper
        self.random = Random(seed)
        self.settings = replace(draw_settings(seed, self.random), **settings)
        self.threads = [
            Thread(f"{number}-{uuid.uuid4().hex}", Oracle(self.settings, self._values(number)))
            for number in range(3)
        ]
        self.keys, self.events = None, []

    def _values(self, number):
        """Two names and two addresses are in every thread, and two of each in this thread alone."""
        own = slice(2 + 2 * number, 4 + 2 * number)
        return dict(zip(LABELS, NAMES[:2] + NAMES[own] + EMAILS[:2] + EMAILS[own], strict=True))

    @property
    def faults(self):
        return [fault for thread in self.threads for fault in thread.oracle.faults]

    @property
    def counts(self):
        return sum((thread.oracle.counts for thread in self.threads), Counter())

    def play(self, has_mishaps=True):
        """The mishaps are races and crashes."""
        rotates = self.settings.is_stored and self.random.random() < 0.5
        for self.keys in ROTATION if rotates else [(NEW, NEW)] * len(ROTATION):
            shared_seed = self.random.random()  # Turns with one seed send the same roles, in the same words.
            for thread in self.random.sample(self.threads, len(self.threads)):
                asked = len(self.deployment.service.requests)
                self._take_turn(thread, self.random.choice([shared_seed, self.random.random()]), has_mishaps)
                thread.oracle.turns_ended()
                for request in self.deployment.service.requests[asked:]:
                    thread.oracle.counts["requests to the remote check"] += 1
                    if values_in(request.body):
                        thread.oracle.fault(LEAK, "remote check", request.body["input"])
        for thread in self.threads:
            thread.oracle.counts["threads whose key was rotated"] += rotates
            if self.settings.is_stored:
                self._show(thread)
            thread.oracle.check_database(self.deployment.database, thread.id)
        return self

    def _take_turn(self, thread, seed, has_mishaps):
        first, second = self.random.sample(self.workers, 2)
        chance = self.random.random()
        if has_mishaps and chance < 0.15:
            thread.oracle.counts["races"] += 1
            turns = [Turn(self, thread, each, in_race=True) for each in (seed, self.random.random())]
            self._interleave(turns[0].play(first), turns[1].play(second))
            return
        turn = Turn(self, thread, seed, may_crash=has_mishaps and chance > 0.7)
        self._interleave(turn.play(first))
        if turn.is_abandoned:
            self._interleave(Turn(self, thread, self.random.random()).play(self.random.choice(self.workers)))

    def _interleave(self, *plays):
        """Lets one worker go on at a time. If that one waits for the other's lock, the other goes first."""
        random = Random(self.random.random())
        waiting = {next(play).pipe: play for play in plays}
        while waiting:
            pipe = random.choice(list(waiting))
            if len(waiting) > 1 and not pipe.poll(1):
                pipe = next(iter(wait(list(waiting), 60)), pipe)
            play = waiting.pop(pipe)
            if worker := next(play, None):
                waiting[worker.pipe] = play

    def _show(self, thread):
        worker, is_async = self.random.choice(self.workers), self.random.random() < 0.5
        self.send(worker, Request(self.settings, thread.id, "", thread.history, "show", is_async))
        while (event := worker.receive())[0] != "end":
            worker.pipe.send(None)
        if "history" in event[1]:
            thread.oracle.staff_read(event[1]["history"])
        else:
            thread.oracle.fault(BROKEN, "staff", event[1])

    def send(self, worker, request):
        request = replace(request, keys=self.keys[self.workers.index(worker)])
        shown = {name: value for name, value in vars(request).items() if name not in ("settings", "thread")}
        self.events.append(f"thread {request.thread[0]}, worker {self.workers.index(worker)}: {shown}")
        worker.pipe.send(self.tamper(request))

    def log(self, thread, worker, kind, data):
        if kind not in ("chunk", "reader", "write"):
            self.events.append(f"thread {thread.id[0]}, worker {self.workers.index(worker)}: {kind} {data}")

    def report(self):
        faults = [
            f"  thread {thread.id[0]}: {kind} ({receiver}): {detail[-600:]}"
            for thread in self.threads
            for kind, receiver, detail in thread.oracle.faults[:3]
        ]
        return "\n".join([f"seed {self.seed}: {self.settings}", *faults])
