"""The mask that every measurement uses."""

from guardtrace import Guard, MaskAction, pii

WAYS = {"Unguarded": None, "Pre": {"stage": "pre"}, "Windows": {"stream": "windows"}, "Whole": {}}


def guards(way, tools=()):
    if (options := WAYS[way]) is None:
        return []
    mask = MaskAction(restore_in_tools=tools, restore_in_answer="all")
    return [Guard(pii(["Email"], local=True), mask, **options)]
