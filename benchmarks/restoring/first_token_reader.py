"""Reads a turn in any form, through OpenAI's real clients and with SQLite. Arguments: base URL, a folder."""

import functools
import json
import sqlite3
import sys
import uuid
from pathlib import Path

import aiosqlite
from agents import OpenAIChatCompletionsModel
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from openai import AsyncOpenAI

from benchmarks.restoring import forms
from benchmarks.restoring.masks import guards
from benchmarks.streaming.reader import serve
from benchmarks.streaming.scenario import KEY


class SQLiteStore:
    def __init__(self, path):
        self._database = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
        self._database.execute("pragma journal_mode=wal")  # As LangGraph's checkpointer sets it.
        self._database.execute("create table records (thread text, record text)")

    def load(self, thread):
        rows = self._database.execute("select record from records where thread = ? order by rowid", [thread])
        return [json.loads(record) for (record,) in rows]

    def append(self, thread, record):
        self._database.execute("insert into records values (?, ?)", [thread, json.dumps(record)])


def main(url, folder):
    options = {"base_url": url, "api_key": KEY, "max_retries": 0}
    model = ChatOpenAI(model="writer", use_responses_api=False, **options)

    @functools.cache
    def thread(form, calling, way):
        path = Path(folder, uuid.uuid4().hex)
        if form == "Agents SDK":
            own_model = OpenAIChatCompletionsModel("writer", AsyncOpenAI(**options))
            return forms.AgentsSDK(own_model, guards(way), SQLiteStore(path))
        if form == "`Conversation`":
            return forms.OwnLoop(model, guards(way), SQLiteStore(path))
        if calling == "sync":
            checkpointer = SqliteSaver(sqlite3.connect(path, check_same_thread=False))
        else:
            checkpointer = AsyncSqliteSaver(aiosqlite.connect(path))
        build = forms.middleware if form == "Middleware" else forms.decorated_model
        return build(model, guards(way), checkpointer)

    async def read_async(got, form, way, messages):
        await thread(form, "async", way).turn(got, messages)

    def read(got, form, calling, way, text):
        messages = [{"role": "user", "content": text}]
        if calling == "sync":
            return thread(form, calling, way).turn_sync(got, messages)
        return read_async(got, form, way, messages)

    serve(read)


if __name__ == "__main__":
    main(*sys.argv[1:])
