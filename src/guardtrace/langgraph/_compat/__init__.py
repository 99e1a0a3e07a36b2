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
    "manager": "of that run: keeps models in other middleware's steps from streaming",
    "get_null_resume": "of a task's scratchpad: the reviewer's answer",
    "resume": "of a task's scratchpad: the answers so far",
    "__resume__": "a pending write: how many answers were used before",
    "CONFIG_KEY_SEND": "writes to a channel that is no field of the state",
    "RETURN": "makes the `updates` stream show a job's output",
    "NULL_TASK_ID": "leaves a state write for the next run, since a step that raises writes nothing",
    "SAFE_MSGPACK_TYPES": "lets a checkpoint hold our own classes",
    "_generate_with_cache": "checks a reply before it is announced or returned",
    "_agenerate_with_cache": "its async twin",
    "_requires_finish_signal": "of a model: whether a stream that breaks off is an error",
    "http_response": "in a provider's generator: hangs up on the provider at once",
}


def unsupported(name: str) -> ConfigError:
    installed = ", ".join(f"{each} {version(each)}" for each in ("langchain", "langchain-core", "langgraph"))
    return ConfigError(
        f"guardtrace cannot guard with {installed}: `{name}` has changed. "
        "Upgrade guardtrace, or go back to the versions that it was tested with"
    )
