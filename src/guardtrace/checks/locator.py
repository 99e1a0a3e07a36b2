"""Finds where the personal data lies that the service has flagged, since its verdict does not say."""

from guardtrace._core.check import Check
from guardtrace._core.words import as_list
from guardtrace._uipath.wire import Definition
from guardtrace.checks import local_pii
from guardtrace.checks.local_pii import LocalPiiCheck


def locator_for(name: str, definition: Definition) -> Check | None:
    """For a PII check, a check whose verdicts have findings. None if nothing can be located."""
    if definition.validator != "pii_detection":
        return None
    stated = [each["value"] for each in definition.parameters if each["id"] == "entities"]
    known = local_pii.known_among(entity for value in stated for entity in as_list(value or ()))
    return LocalPiiCheck(name=name, validator=local_pii.VALIDATOR, entities=known) if known else None
