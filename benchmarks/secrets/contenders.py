"""The detectors, each as a function from a text to the start and end of each finding."""

from contextlib import contextmanager

from detect_secrets.core import scan
from detect_secrets.settings import default_settings

from guardtrace import GuardrailClient, secrets


def search():
    """The same job as detect-secrets' scan."""
    check = secrets()
    return lambda text: [(each.start, each.end) for each in check.find(text)]


def evaluation():
    """The search as a user calls it, with its verdict and its accounting."""
    check, client = secrets(), GuardrailClient()
    return lambda text: [(each.start, each.end) for each in client.evaluate_sync(check, text).findings]


@contextmanager
def detect_secrets():
    """Its default plugins and filters, set up once.

    This is what its `scan_file` does once it has read the lines. Its `scan_line` is slower, and applies no
    entropy limit, so it flags nearly every sentence.
    """

    def find(text):
        found = scan._process_line_based_plugins(list(enumerate(text.splitlines(), 1)), "message.txt")
        starts = {each.secret_value: text.find(each.secret_value) for each in found}  # It gives no offsets.
        return [(start, start + len(value)) for value, start in starts.items()]

    with default_settings() as settings:
        # With this filter, it would send each key to its issuer.
        settings.disable_filters("detect_secrets.filters.common.is_ignored_due_to_verification_policies")
        yield find
