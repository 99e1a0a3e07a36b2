"""From a well-formed request to a verdict: what is in scope, and what is flagged."""

from typing import Any

from guardtrace._local.documents.document import Media
from guardtrace.sandbox.files import FileStore, within_size_limits
from guardtrace.sandbox.protocol import ValidateRequest
from guardtrace.sandbox.validators import Validator

_TEXT = "input"


async def evaluate(request: ValidateRequest, validator: Validator, store: FileStore) -> dict[str, Any]:
    findings: dict[str, str] = {}
    for source, content in await _contents_in_scope(request, validator, store):
        if source not in findings and (finding := await validator.find(content)):
            findings[source] = finding
            if request.termination_mode == "FailFast":
                break

    summary = " ".join(f"{source}: {finding}" for source, finding in findings.items()) or "Nothing found."
    verdict: dict[str, Any] = {
        "result": "VALIDATION_FAILED" if findings else "PASSED",
        "details": f"{summary} {validator.caveat}",
    }
    if flagged := [source for source in findings if source != _TEXT]:
        verdict["flaggedAttachmentIds"] = flagged
    return verdict


async def _contents_in_scope(
    request: ValidateRequest, validator: Validator, store: FileStore
) -> list[tuple[str, str | Media]]:
    """The text, then each file by its id. All are read first: one bad file fails the whole request."""
    scope = request.scope
    files = [store.resolve(reference.id) for reference in request.attachments or ()]
    contents: list[tuple[str, str | Media]] = []
    if scope != "files" or request.attachments is None:
        contents.append((_TEXT, request.input))
    if scope != "text":
        for file in within_size_limits(files):
            contents += [(str(file.id), each) for each in await file.read(images=validator.reads_images)]
    return contents
