"""Times `urls()` on an answer with links, and on texts built to be hard. Exits with 1 unless it is linear."""

import sys

from benchmarks.environment import isolate
from benchmarks.growth import is_linear
from guardtrace import GuardrailClient, urls

ANSWER = (
    "Your order left our warehouse on Monday, and should reach you within three days. You can follow it on "
    "[the tracking page](https://example.com/orders?id=1042), or read report.py and other.example.org/help.\n"
)
HARD_TEXTS = [
    *[
        "a.",
        "a.com,",
        "a.com/(",
        "www.a,",
        "http:",
        "http:a,",
        "http://a/[",
        "https://a@",
        "//",
        "mailto:a@a,",
    ],
    *["](", "](<", "](a)", "[a]:\n", "\n[\\", "<a src=", '<a src=\'" href="', "<a url(", "<ab:/", "&#47;"],
    *['["', ',"a"', "\\", "[A_1].", "例."],
]
"""Each is repeated to make a text on which some pattern keeps starting."""


def main():
    isolate()
    check, client = urls(allow=["example.com"]), GuardrailClient()
    return 0 if is_linear(lambda text: client.evaluate_sync(check, text), ANSWER, HARD_TEXTS, 100_000) else 1


if __name__ == "__main__":
    sys.exit(main())
