"""The action that replaces what a check found by placeholders."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Final, Literal, get_args

from guardtrace._core.files import Inline, entries_of
from guardtrace._core.payload import Parts, to_text
from guardtrace._core.words import one_of
from guardtrace._local.findings import merged
from guardtrace.guards.actions import Action, Firing, MaskedFile, pieces_of, with_pieces
from guardtrace.guards.masker import Masker
from guardtrace.guards.placeholders import Placeholders
from guardtrace.guards.tool_names import tool_keys
from guardtrace.telemetry.facts import ActionKind
from guardtrace.verdict import Finding

RestoreInAnswer = Literal["none", "user", "all"]
_NOT_LOCATED: Final = "the violation could not be located, so it cannot be masked"


@dataclass(frozen=True)
class MaskAction(Action):
    """Replace each finding by a placeholder such as `[Email_1]`, and go on.

    A flagged document in a message gives way to its masked text. What cannot be located, such as a judge's
    objection, blocks. To restore values from a checkpointer or a store, set `GUARDTRACE_MASK_KEY`.

    Args:
        restore_in_tools: The tools, or their names, that receive the values in place of their placeholders.
        restore_in_answer: Which values the caller gets back: `none`, those that the `user` wrote, or `all`,
            which adds those that tools and other code gave to the model.
    """

    kind: ClassVar[ActionKind] = "mask"
    restore_in_tools: Iterable[Any] = ()
    restore_in_answer: RestoreInAnswer = "none"

    def __post_init__(self) -> None:
        answer = one_of(self.restore_in_answer, get_args(RestoreInAnswer), "restore_in_answer")
        object.__setattr__(self, "restore_in_answer", answer)
        object.__setattr__(self, "restore_in_tools", tuple(sorted(tool_keys(self.restore_in_tools))))

    @functools.cached_property
    def identity(self) -> str:
        """Restoring changes nothing of what is masked, so receipts hold for every mask."""
        return "MaskAction()"

    async def apply(self, firing: Firing) -> Any:
        check, request = firing.check, firing.request
        suspects = _suspect_files(firing)
        findings: Sequence[Finding] = firing.verdict.findings
        if not findings and (suspects or check.locator):
            findings = await _locate(firing, firing.data, request.text)
        masker = await _masker(firing)
        masked = await _mask_pieces(firing, masker, findings)
        for file, is_flagged in suspects:
            document = await masker.read(file)
            if found := await _locate(firing, document.text, None):
                await _mask_file(firing, masker, file, found)
            elif is_flagged:
                raise firing.blocked(detail=_NOT_LOCATED)
        if masked is None or not (firing.located or firing.masked_files):
            raise firing.blocked(detail=_NOT_LOCATED)
        masked = await _mask_known_values(firing, masker, masked)
        if check.locator:
            texts = [each.text for each in firing.masked_files.values()]
            await firing.judge(
                check, Parts((*pieces_of(masked), *texts)) if texts else masked, None, blocks=True
            )
        return masked

    async def apply_to_known_values(self, firing: Firing) -> Any:
        """For data that the check has passed: it may hold a value that was masked before."""
        return await _mask_known_values(firing, await _masker(firing), firing.data)


async def _masker(firing: Firing) -> Masker:
    # A search must use up no numbers. History gets them later, in the conversation's order.
    placeholders = Placeholders() if firing.request.is_search else await firing.host.placeholders()
    return Masker(firing.check, placeholders, firing.host.io, firing.request.instructions)


def _suspect_files(firing: Firing) -> list[tuple[Inline, bool]]:
    """The embedded files in which the violation may lie, each with whether the verdict says that it does."""
    verdict, suspects = firing.verdict, []
    may_be_in_any = not verdict.findings and not any(file.status == "flagged" for file in verdict.files)
    for entry, file in zip(entries_of(firing.request.attachments), verdict.files, strict=False):
        can_be_replaced = isinstance(entry, Inline) and entry.key in firing.request.file_sources
        if file.status == "flagged" and not can_be_replaced:
            raise firing.blocked(detail="a file was flagged, and only one in a message can be masked")
        if file.status == "flagged" or (can_be_replaced and may_be_in_any and firing.check.locator):
            suspects.append((entry, file.status == "flagged"))
    return suspects


async def _locate(firing: Firing, data: Any, text: str | None) -> Sequence[Finding]:
    if not to_text(data):
        return ()
    verdict = await firing.judge(firing.check.locator or firing.check, data, text, blocks=False)
    if verdict is not None and not verdict and not verdict.findings:
        raise firing.blocked(detail=_NOT_LOCATED)
    return verdict.findings if verdict is not None else ()


async def _mask_pieces(firing: Firing, masker: Masker, findings: Sequence[Finding]) -> Any:
    """None if a finding holds nothing to replace."""
    request = firing.request

    def work() -> Any:
        pieces = []
        for at, (piece, text, own) in enumerate(_findings_by_piece(firing.data, request.text, findings)):
            masker.placeholders.reserve(text)
            if own:
                firing.located[at] = own
                if (piece := masker.mask(piece, own, request.source_of(at), text)) is None:
                    return None
            pieces.append(piece)
        return with_pieces(firing.data, pieces)

    return await masker.run(firing.length, work)


async def _mask_known_values(firing: Firing, masker: Masker, data: Any) -> Any:
    request = firing.request
    if not masker.placeholders.known:
        return data
    for entry in entries_of(request.attachments) if masker.reads_files else ():
        is_left = isinstance(entry, Inline) and entry.key not in firing.masked_files
        if is_left and entry.key in request.file_sources:
            await _mask_file(firing, masker, entry, ())

    masker.refresh()

    def work() -> Any:
        pieces = enumerate(pieces_of(data))
        return with_pieces(data, [masker.mask(piece, (), request.source_of(at)) for at, piece in pieces])

    return data if firing.check.applies_to == "files" else await masker.run(firing.length, work)


async def _mask_file(firing: Firing, masker: Masker, file: Inline, findings: Sequence[Finding]) -> None:
    document = await masker.read(file)
    text = await masker.mask_document(document, merged(findings), firing.request.file_sources[file.key])
    if text is not None:
        firing.masked_files[file.key] = MaskedFile(text, merged(findings), len(document.text))


def _findings_by_piece(
    data: Any, given_text: str | None, findings: Sequence[Finding]
) -> Iterator[tuple[Any, str, tuple[Finding, ...]]]:
    """Each piece with its text, and the findings that lie in it, at offsets of its own."""
    parts = data if isinstance(data, Parts) else Parts((data,))
    findings, first, start = merged(findings), 0, 0
    for at, piece in enumerate(parts.values):
        text = to_text(piece if given_text is None else given_text)
        start += len(parts.separator(at))
        end, own = start + len(text), []
        while first < len(findings) and findings[first].start < end:
            found = findings[first]
            if text and found.end > start:
                own.append(Finding(found.label, max(found.start, start) - start, min(found.end, end) - start))
            if found.end > end:
                break
            first += 1
        yield piece, text, tuple(own)
        start = end
