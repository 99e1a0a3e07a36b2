"""The six places at which a guard can stand, and data that is bad at only one of them."""

from guardtrace import Guard
from tests.support import BAD, judge

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,UElYRUxT"}}
PLACES = [(scope, stage) for scope in ("agent", "llm", "tool") for stage in ("pre", "post")]


def guard(scope, stage=None, *action, check=None, **options):
    return Guard(check or judge(), *action, scopes=[scope], stage=stage, **options)


def bad_only_at(scope, stage):
    """The text of a prompt, a tool's arguments, its result and the answer."""
    here = {
        "prompt": stage == "pre" and scope != "tool",
        "arguments": (scope, stage) == ("tool", "pre"),
        "result": (scope, stage) == ("tool", "post"),
        "answer": stage == "post" and scope != "tool",
    }
    return {name: f"a {BAD} b" if bad else "fine" for name, bad in here.items()}
