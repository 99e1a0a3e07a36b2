"""The only code that uses private names of LangChain and LangGraph.

Each is listed in `PRIVATE_NAMES`. When one is gone, a guarded call fails with `unsupported`, or the guard
holds without it. A test takes each away in turn.
"""

from importlib.metadata import version
from typing import Final

from guardtrace.errors import ConfigError

PRIVATE_NAMES: Final = {
    "schedule_task": "leads from a task to LangGraph's object for the run",
    "input": "of that run: the files that the state has no field for",
    "config": "of that run: the task of the enclosing graph",
    "channels": "of that run: the state, for a guard that is not handed it",
    "nodes": "of that run: an agent's fixed system prompt and all its tools",
    "stream": "of that run: its output, in which the caller gets masked values back",
    "CONFIG_KEY_SEND": "writes to a channel that is no field of the state",
    "RETURN": "makes the `updates` stream show a job's output",
    "NULL_TASK_ID": "leaves a state write for the next run, since a step that raises writes nothing",
    "SAFE_MSGPACK_TYPES": "lets a checkpoint hold our own classes",
    "_stream_chat_model_events": "of a model: would stream protocol events past `_stream`",
    "_astream_chat_model_events": "its async twin",
    "http_response": "in a provider's generator: hangs up on the provider at once",
}


def unsupported(problem: str) -> ConfigError:
    installed = ", ".join(f"{each} {version(each)}" for each in ("langchain", "langchain-core", "langgraph"))
    return ConfigError(
        f"guardtrace cannot guard with {installed}: {problem}. "
        "Upgrade guardtrace, or go back to the versions that it was tested with"
    )
