"""The tests of stored threads, on a real Postgres that holds what the released commits wrote to one."""

import gzip

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

from tests.langgraph.conftest import _sandboxed  # noqa: F401
from tests.langgraph.stored.formats import FORMATS
from tests.langgraph.test_stored_threads import *  # noqa: F403
from tests.postgres import server

TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")


@pytest.fixture(scope="module")
def addresses():
    """A database for each format. A copy of each table keeps its rows as they were restored."""
    with server.running() as postgres:
        addresses = {released: postgres.create_database(f"format{released.number}") for released in FORMATS}
        for released, address in addresses.items():
            postgres.restore(address, gzip.decompress(released.postgres_dump.read_bytes()))
            with PostgresSaver.from_conn_string(address) as saver:
                saver.setup()  # As an application does after it upgrades the checkpointer.
                for table in TABLES:
                    saver.conn.execute(f"CREATE TABLE released_{table} AS TABLE {table}")
        yield addresses


@pytest.fixture
def database(addresses, released, name):
    """Takes the place of the SQLite fixture. Putting the thread back is quicker than a new database."""
    with psycopg.connect(addresses[released]) as connection:
        for table in TABLES:
            connection.execute(f"DELETE FROM {table} WHERE thread_id = %s", [name])
            connection.execute(
                f"INSERT INTO {table} SELECT * FROM released_{table} WHERE thread_id = %s", [name]
            )
    return PostgresSaver, AsyncPostgresSaver, addresses[released]
