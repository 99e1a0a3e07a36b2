"""A graph's node that serves `invoke` and `ainvoke` from one coroutine."""

from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.langgraph._compat.listeners import in_task_of


class StepNode(Runnable[Any, Any]):
    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with in_task_of(config):
            return drive(self.step(BLOCKING, input))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with in_task_of(config):
            return await self.step(AWAITING, input)

    async def step(self, io: Awaiting, state: Any) -> Any:
        raise NotImplementedError
