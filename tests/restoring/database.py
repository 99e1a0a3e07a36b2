"""The workers' two kinds of store in Postgres, and a reader of all that they hold.

Each store tells the test before and after it writes.
"""

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.types.json import Jsonb

import guardtrace.langgraph  # noqa: F401  # So that a checkpoint's verdicts load.

_TABLES = ("records", "checkpoints", "checkpoint_blobs", "checkpoint_writes")


class Store:
    def __init__(self, address, ask):
        self._connection, self._ask = psycopg.connect(address, autocommit=True), ask

    def load(self, thread):
        rows = self._connection.execute(
            "SELECT record FROM records WHERE thread_id = %s ORDER BY id", [thread]
        )
        return [record for (record,) in rows]

    def append(self, thread, record):
        insert = _announced(self._connection.execute, self._ask)
        insert("INSERT INTO records (thread_id, record) VALUES (%s, %s)", [thread, Jsonb(record)])


def checkpointer(address, ask):
    saver = PostgresSaver(psycopg.connect(address, autocommit=True))
    saver.put, saver.put_writes = _announced(saver.put, ask), _announced(saver.put_writes, ask)
    return saver


async def async_checkpointer(address, ask):
    def announced(write):
        async def call(*arguments, **options):
            ask("write")
            result = await write(*arguments, **options)
            ask("write")
            return result

        return call

    saver = AsyncPostgresSaver(await psycopg.AsyncConnection.connect(address, autocommit=True))
    saver.aput, saver.aput_writes = announced(saver.aput), announced(saver.aput_writes)
    return saver


def _announced(write, ask):
    def call(*arguments, **options):
        ask("write")
        result = write(*arguments, **options)
        ask("write")
        return result

    return call


class Database:
    """The test's own connection."""

    def __init__(self, connection):
        self._connection, self._saver = connection, PostgresSaver(connection)
        self._saver.setup()
        connection.execute("CREATE TABLE records (id serial, thread_id text, record jsonb)")

    def rows(self, thread):
        """The table's name and the text of each of a thread's rows, binary columns included."""
        for table in _TABLES:
            for row in self._connection.execute(f"SELECT * FROM {table} WHERE thread_id = %s", [thread]):
                cells = (each.decode(errors="replace") if isinstance(each, bytes) else each for each in row)
                yield table, " ".join(map(str, cells))

    def later_checkpoints(self, thread):
        """The text of each checkpoint but those of a run's input and the ones after them."""
        saved = list(self._saver.list({"configurable": {"thread_id": thread}}))
        first = {each.checkpoint["id"] for each in saved if each.metadata["source"] == "input"}
        for each in saved:
            parent = each.parent_config and each.parent_config["configurable"]["checkpoint_id"]
            if not {each.checkpoint["id"], parent} & first:
                yield f"the checkpoint of step {each.metadata['step']}", str(each)
