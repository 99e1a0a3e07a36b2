"""Keeps a held run's checkpoints out of the thread until its output has passed.

A run that fails or is cancelled leaves them in one journal entry instead. Its unchecked output is then no
part of the thread, and yet `invoke(None)` goes on from it, so no work is lost or done twice.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, Final

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    CheckpointTuple,
    copy_checkpoint,
    empty_checkpoint,
)

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.langgraph._compat.task import call_saver
from guardtrace.langgraph._earlier_formats import CHANNEL, entry_id

_DRAFT: Final = "draft"
_LAST_UPDATE: Final = "last update"
_WHERE: Final = ("thread_id", "checkpoint_ns", "checkpoint_id")


class Draft(BaseCheckpointSaver[Any]):
    """A checkpointer that reads through to the real one, and keeps what is written to itself."""

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        super().__init__(serde=saver.serde)
        self.real_saver = saver
        self._calls: list[list[Any]] = []
        """Each is `[method, config, *arguments]`."""
        self._first = empty_checkpoint()  # Made now, so that its id is older than any of the run's.
        self._stored = 0

    def __getattr__(self, name: str) -> Any:
        if name == "loop":  # An async checkpointer's, which says where its sync methods may be called.
            return self.real_saver.loop  # type: ignore[attr-defined]
        raise AttributeError(name)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.real_saver.get_next_version(current, channel)

    def put(
        self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any
    ) -> RunnableConfig:
        where: Any = {"configurable": _where(config), "metadata": dict(config.get("metadata", {}))}
        self._calls.append(["put", where, copy_checkpoint(checkpoint), dict(metadata), new_versions])
        return {"configurable": {**_where(config), "checkpoint_id": checkpoint["id"]}}

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[Any], task_id: str, task_path: str = ""
    ) -> None:
        self._calls.append(["put_writes", {"configurable": _where(config)}, list(writes), task_id, task_path])

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return self.put(*args, **kwargs)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[Any], task_id: str, task_path: str = ""
    ) -> None:
        self.put_writes(config, writes, task_id, task_path)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return drive(self._get(BLOCKING, config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._get(AWAITING, config)

    def list(self, *args: Any, **kwargs: Any) -> Iterator[CheckpointTuple]:
        return self.real_saver.list(*args, **kwargs)

    def alist(self, *args: Any, **kwargs: Any) -> AsyncIterator[CheckpointTuple]:
        return self.real_saver.alist(*args, **kwargs)

    async def restore(self, io: Awaiting, config: RunnableConfig) -> dict[str, Any]:
        """Take up what a failed run left on the checkpoint that this one starts from.

        Returns the last update of the runs before, if `note_last_update` was told it.
        """
        if calls := self._latest(await self._get(io, config), _DRAFT):
            self._calls = list(self.serde.loads_typed(tuple(calls)))
        return self._latest(await self._get(io, config), _LAST_UPDATE) or {}

    def note_last_update(self, config: RunnableConfig, update: dict[str, Any]) -> None:
        """A resumed run that has no step left but ours still owes a job this output."""
        namespace = _where(config)["checkpoint_ns"]
        puts = [
            call
            for call in self._calls
            if call[0] == "put" and call[1]["configurable"]["checkpoint_ns"] == namespace
        ]
        for _, where, checkpoint, *_ in puts[-1:]:
            self.put_writes(
                {"configurable": {**where["configurable"], "checkpoint_id": checkpoint["id"]}},
                *_entry(_LAST_UPDATE, update),
            )

    async def commit(self, io: Awaiting) -> None:
        for method, *arguments in self._calls:
            await call_saver(self.real_saver, io, method, *arguments)

    async def set_aside(self, io: Awaiting, config: RunnableConfig) -> None:
        if not self._calls:
            return
        start: RunnableConfig = {"configurable": _where(config)}
        if saved := await call_saver(self.real_saver, io, "get_tuple", start):
            start = saved.config
        else:
            metadata = {"source": "loop", "step": -2, "parents": {}}  # Before the input, which is step -1.
            start = await call_saver(self.real_saver, io, "put", start, self._first, metadata, {})
        entry = _entry(_DRAFT, list(self.serde.dumps_typed(self._calls)))
        await call_saver(self.real_saver, io, "put_writes", start, *entry)

    @staticmethod
    def _latest(saved: CheckpointTuple | None, kind: str) -> Any:
        writes = (saved and saved.pending_writes) or ()
        by_key = {
            entry[1]: entry[2] for _, channel, entry in writes if channel == CHANNEL and entry[0] == kind
        }
        return by_key[max(by_key)] if by_key else None

    async def _get(self, io: Awaiting, config: RunnableConfig) -> CheckpointTuple | None:
        wanted, saved = _where(config), None
        for method, parent, *arguments in self._calls:
            if method != "put":
                continue
            where = {**parent["configurable"], "checkpoint_id": arguments[0]["id"]}
            if wanted.items() <= where.items():
                has_parent = parent["configurable"].get("checkpoint_id") not in (None, where["checkpoint_id"])
                before: Any = {"configurable": parent["configurable"]} if has_parent else None
                saved = CheckpointTuple(
                    {"configurable": where}, copy_checkpoint(arguments[0]), arguments[1], before, []
                )
        real = await call_saver(self.real_saver, io, "get_tuple", saved.config if saved else config)
        if (saved := saved or real) is None:
            return None
        writes = {
            (task, WRITES_IDX_MAP.get(channel, ("stored", at))): (task, channel, value)
            for at, (task, channel, value) in enumerate((real and real.pending_writes) or ())
        }
        for method, target, *arguments in self._calls:
            if method == "put_writes" and target["configurable"] == _where(saved.config):
                for at, (channel, value) in enumerate(arguments[0]):
                    writes[arguments[1], WRITES_IDX_MAP.get(channel, at)] = arguments[1], channel, value
        return saved._replace(
            pending_writes=[*writes.values()],
            parent_config=saved.parent_config or (real and real.parent_config),
        )


def _entry(kind: str, value: Any) -> tuple[list[Any], str]:
    """A journal entry's writes and its task id."""
    key = empty_checkpoint()["id"]  # Later ones sort later.
    return [(CHANNEL, [kind, key, value])], entry_id(None, kind, key)


def _where(config: RunnableConfig) -> dict[str, Any]:
    settings = {"checkpoint_ns": "", **config.get("configurable", {})}
    return {name: str(settings[name]) for name in _WHERE if settings.get(name) is not None}
