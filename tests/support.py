"""What many tests share."""

BAD = "xyzzy-plugh"
"""The phrase that the `service` fixture flags."""


def judge(**options):
    from guardtrace import llm_judge

    return llm_judge("No magic words.", **{"model": "gpt-4o", "name": "Judge", **options})


def inputs(service):
    return [request.body["input"] for request in service.requests]


def statuses(verdict):
    return [file.status for file in verdict.files]


MASK_KEY = "a key for the tests alone"
