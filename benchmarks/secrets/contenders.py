"""The detectors, each as a function from a text to the start and end of each finding."""

from contextlib import contextmanager

from detect_secrets.core import scan
from detect_secrets.settings import default_settings

from guardtrace import GuardrailClient, secrets


def guardtrace():
    """The whole evaluation, as a user calls it."""
    check, client = secrets(), GuardrailClient()
    return lambda text: [(each.start, each.end) for each in client.evaluate_sync(check, text).findings]


@contextmanager
def detect_secrets():
    """Its default plugins and filters, set up once, and its two ways to scan."""

    def as_string(text):
        return _spans(text, [found for line in text.splitlines() for found in scan.scan_line(line)])

    def as_file(text):
        """What `scan_file` does once it has read the lines."""
        return _spans(text, scan._process_line_based_plugins(list(enumerate(text.splitlines(), 1)), "a.txt"))

    with default_settings() as settings:
        # With this filter, it would send each key to its issuer.
        settings.disable_filters("detect_secrets.filters.common.is_ignored_due_to_verification_policies")
        yield {"detect-secrets, as a string": as_string, "detect-secrets, as a file": as_file}


def _spans(text, found):
    """It gives a value, but no offsets."""
    starts = {each.secret_value: text.find(each.secret_value) for each in found}
    return [(start, start + len(value)) for value, start in starts.items()]
