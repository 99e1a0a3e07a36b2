"""Writes threads.sqlite. Run it with the released code, or the file proves nothing:

git worktree add ../released 08b972b
PYTHONPATH=../released/src python -m tests.langgraph.stored.write
"""

from langgraph.checkpoint.sqlite import SqliteSaver

from guardtrace import GuardrailViolation
from guardtrace.sandbox import Sandbox
from tests.langgraph.agents import thread
from tests.langgraph.stored.threads import FILE, THREADS
from tests.support import BAD


def write(name, stored, saver):
    """How the thread was left."""
    graph = stored.agent(saver, stored.replies).graph
    try:
        for given in ({"messages": [stored.prompt]}, *stored.answers):
            result = graph.invoke(given, thread(name), durability=stored.durability)
    except GuardrailViolation:
        return "blocked"
    return "paused" if "__interrupt__" in result else "finished"


def main():
    FILE.unlink(missing_ok=True)
    with (
        Sandbox(phrases=[BAD]) as service,
        service.in_environment(),
        SqliteSaver.from_conn_string(str(FILE)) as saver,
    ):
        for name, stored in THREADS.items():
            left = write(name, stored, saver)
            assert left == stored.left, f"{name} was left {left}"
        saver.conn.executescript("PRAGMA journal_mode=DELETE; VACUUM;")
    print(f"{len(THREADS)} threads in {FILE.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
