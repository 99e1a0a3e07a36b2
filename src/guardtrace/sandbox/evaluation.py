"""From a well-formed request to a verdict: what is in scope, and what is flagged."""

import asyncio
from typing import Any

from guardtrace._local.documents import Media
from guardtrace.sandbox.files import FileStore, within_size_limits
from guardtrace.sandbox.protocol import ValidateRequest
from guardtrace.sandbox.validators import Validator

_TEXT = "input"


async def evaluate(request: ValidateRequest, validator: Validator, store: FileStore) -> dict[str, Any]:
    findings: dict[str, str] = {}
    for source, content in (await _contents_in_scope(request, validator, store)).items():
        if finding := await validator.find(content):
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
) -> dict[str, str | Media]:
    """The text, then each file by its id. All are read first: one bad file fails the whole request."""
    scope = request.scope
    files = [store.resolve(reference.id) for reference in request.attachments or ()]
    contents: dict[str, str | Media] = {}
    if scope != "files" or request.attachments is None:
        contents[_TEXT] = request.input
    if scope != "text":
        for file in within_size_limits(files):
            # Parsing a PDF, or finding a text's encoding, is slow enough to hold up other requests.
            contents[str(file.id)] = await asyncio.to_thread(file.read, images=validator.reads_images)
    return contents
