"""A store carries a conversation's receipts, approvals and placeholders into another process."""

import contextlib
import json
import sqlite3

import pytest

from guardtrace import Conversation, EscalateAction, Guard, GuardrailClient, MaskAction, pii
from tests.contract.driver import user
from tests.support import BAD, inputs, judge

REPLY = {"role": "assistant", "content": "Noted."}


class SQLiteStore:
    def __init__(self, path):
        self.path = path
        self.execute("create table if not exists records (thread text, record text)")

    def execute(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self.path)) as connection, connection:
            return connection.execute(statement, values).fetchall()

    def load(self, thread):
        rows = self.execute("select record from records where thread = ? order by rowid", thread)
        return [json.loads(record) for (record,) in rows]

    def append(self, thread, record):
        text = json.dumps(record)
        assert json.loads(text) == record
        self.execute("insert into records values (?, ?)", thread, text)


class AsyncSQLiteStore(SQLiteStore):
    async def load(self, thread):
        return super().load(thread)

    async def append(self, thread, record):
        super().append(thread, record)


@pytest.fixture(params=[SQLiteStore, AsyncSQLiteStore])
def store(request, tmp_path):
    return request.param(tmp_path / "records.db")


@pytest.fixture(params=["sync", "async"])
def turn(request, store, client):
    """Runs a turn with a new client, whose cache is empty as it is after a restart."""

    async def run(guard, messages, thread="one", **options):
        async with GuardrailClient() as fresh:
            conversation = Conversation(guard, client=fresh, thread=thread, store=store, **options)
            if request.param == "sync":
                return [*conversation.check_prompt_sync(messages), conversation.check_reply_sync(REPLY)]
            return [*await conversation.check_prompt(messages), await conversation.check_reply(REPLY)]

    return run


async def test_history_is_not_judged_again_after_a_restart(turn, service):
    guard = Guard(judge(), stage="pre")
    await turn(guard, [*await turn(guard, [user("one")]), user("two")])
    assert inputs(service) == ["one", "two"]


async def test_an_approval_holds_after_a_restart_and_for_its_thread_alone(turn):
    guard = Guard(judge(), EscalateAction(), stage="pre")
    messages = [*await turn(guard, [user(BAD)], reviewer=lambda _: "approve"), user("two")]
    assert (await turn(guard, messages, reviewer=lambda _: "reject"))[0] == user(BAD)
    assert BAD not in repr(await turn(guard, messages, thread="other", reviewer=lambda _: "reject"))


async def test_the_store_has_the_placeholders_and_none_of_their_values(turn, store):
    guard = Guard(pii(["Email"], local=True), MaskAction())
    messages = await turn(guard, [user("ann@example.com, bob@example.com")])
    assert (await turn(guard, [*messages, user("bob@example.com")]))[2] == user("[Email_2]")
    stored = repr(store.execute("select record from records"))
    assert "[Email_2]" in stored
    assert "example.com" not in stored
