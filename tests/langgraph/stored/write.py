"""Writes the threads of one format to a SQLite file, or to a Postgres database that it then dumps.

It runs only on a checkout of a released commit, since files that other code wrote would prove nothing:

git worktree add ../released 9733ee9
PYTHONPATH=../released/src python -m tests.langgraph.stored.write sqlite
PYTHONPATH=../released/src python -m tests.langgraph.stored.write postgres
"""

import gzip
import subprocess
import sys
from pathlib import Path

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver

import guardtrace
from guardtrace import GuardrailError, GuardrailViolation
from guardtrace.sandbox import Fault, Sandbox
from tests.langgraph.agents import thread
from tests.langgraph.stored.formats import FORMATS
from tests.postgres import server
from tests.support import BAD


def imported_format():
    command = [
        "git",
        "-C",
        Path(guardtrace.__file__).parent,
        "describe",
        "--always",
        "--dirty",
        "--exclude=*",
    ]
    commit = subprocess.check_output([*command, "--abbrev=7"], text=True).strip()
    for released in FORMATS:
        if released.commit == commit:
            return released
    sys.exit(f"guardtrace was imported from {commit}, which is not a released commit")


def write(name, stored, saver, service):
    """How the thread was left."""
    graph = stored.agent(saver, stored.replies).graph
    inputs = [{"messages": [stored.prompt]}, *stored.answers]
    try:
        for given in inputs:
            if stored.left == "failed" and given is inputs[-1]:
                service.inject(Fault(status=500))
            result = graph.invoke(given, thread(name), durability=stored.durability)
    except GuardrailViolation:
        return "blocked"
    except GuardrailError:
        return "failed"
    return "paused" if "__interrupt__" in result else "finished"


def write_all(released, saver):
    with Sandbox(phrases=[BAD]) as service, service.in_environment():
        for name, stored in released.threads().items():
            left = write(name, stored, saver, service)
            assert left == stored.left, f"{name} was left {left}"


def write_sqlite(released):
    with SqliteSaver.from_conn_string(str(released.sqlite)) as saver:
        write_all(released, saver)
        saver.conn.executescript("PRAGMA journal_mode=DELETE; VACUUM;")


def write_postgres(released):
    with server.running() as postgres:
        address = postgres.create_database("threads")
        with PostgresSaver.from_conn_string(address) as saver:
            saver.setup()
            write_all(released, saver)
        released.postgres_dump.write_bytes(gzip.compress(postgres.dump(address), mtime=0))


def main():
    """Each file gets a process of its own, so that no receipt in memory changes what the second holds."""
    released = imported_format()
    path, writer = {
        "sqlite": (released.sqlite, write_sqlite),
        "postgres": (released.postgres_dump, write_postgres),
    }[sys.argv[1]]
    path.unlink(missing_ok=True)
    writer(released)
    print(f"{len(released.threads())} threads in {path.name}, {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
