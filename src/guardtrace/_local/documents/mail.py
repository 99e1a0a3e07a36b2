"""Reads a mail or a mailbox: every header, every alternative of the body, and every attachment."""

import email
import email.policy
import re
from email import errors
from email.header import decode_header
from email.message import Message
from typing import Any, Final

from guardtrace._local.documents import html
from guardtrace._local.documents.collector import BYTE_ORDER_MARKS, Collector, decoded
from guardtrace._local.documents.document import Unreadable
from guardtrace._local.documents.types import format_of, type_from_name

_NEXT_MAIL: Final = re.compile(rb"(?<=\n)(?=From \S+ .*\n[\w-]+:)")
_FOLD: Final = re.compile(r"\r?\n[ \t]+")
_GENERATED: Final = re.compile(r"^(Message-ID|References|In-Reply-To|Content-ID):.*|\bboundary=[^;]*", re.I)
_SOFT_BREAK: Final = re.compile(r"(?<!^--) \r?\n", re.M)
_UNENCODED: Final = ("7bit", "8bit", "binary")
_UUENCODED: Final = re.compile(r"^begin [0-7]{3} \S.*\n[ -`]{61}\r?$", re.M)
_UNDECODED: Final = (errors.InvalidBase64LengthDefect, errors.InvalidBase64CharactersDefect)
_DROPPED_LINE: Final = (
    errors.FirstHeaderLineIsContinuationDefect,
    errors.InvalidHeaderDefect,
    errors.MisplacedEnvelopeHeaderDefect,
)


def read(data: bytes, collector: Collector) -> None:
    if data.startswith(BYTE_ORDER_MARKS):  # Saved again by a text editor.
        data = decoded(data).encode()
    data = data.lstrip()
    for mail in _NEXT_MAIL.split(data) if data.startswith(b"From ") else [data]:
        # The newer policies parse each header, and drop what they take for a comment or a mistake.
        _read_part(email.message_from_bytes(mail, policy=email.policy.compat32), collector)


def _read_part(part: Message, collector: Collector) -> None:
    for read_half in (_read_headers, _read_body):
        with collector.gap_on_error("a part of the mail is damaged"):
            read_half(part, collector)


def _read_headers(part: Message, collector: Collector) -> None:
    lines = [f"{name}: {_header_text(value)}" for name, value in part.raw_items()]
    collector.add_text("\n".join(_without_random_numbers(line) for line in lines))
    if any(isinstance(defect, _DROPPED_LINE) for defect in part.defects):
        collector.add_gap("a header of the mail is damaged")
    for text in (part.get_unixfrom(), part.preamble, part.epilogue, part.get_filename()):
        collector.add_note(_header_text(text or ""))


def _without_random_numbers(header: str) -> str:
    """Those that a mail program puts in an id or a boundary can pass for a card or phone number."""
    return _GENERATED.sub(lambda found: re.sub(r"\d{7,}", "", found[0]), header)


def _header_text(value: str) -> str:
    text = _FOLD.sub(" ", value)
    if not text.isascii():
        text = decoded(text.encode(errors="surrogateescape"))
    return "".join(
        word if isinstance(word, str) else decoded(word, charset or "raw-unicode-escape")
        for word, charset in decode_header(text)
    )


def _read_body(part: Message, collector: Collector) -> None:
    encoding = str(part.get("Content-Transfer-Encoding", "7bit")).strip().lower()
    if encoding not in (*_UNENCODED, "base64", "quoted-printable"):
        raise Unreadable("a part of the mail has an unknown encoding")
    payload: Any = part.get_payload()
    if part.is_multipart() and encoding in _UNENCODED:
        for inner in payload:
            _read_part(inner, collector)
        return
    if part.is_multipart():  # An attached mail, which the parser has split without decoding it.
        (inner,) = payload
        part.set_payload(payload := inner.as_string())
    if encoding == "base64":
        part.set_payload("".join(payload.split()))
    del part["Content-Transfer-Encoding"]
    part["Content-Transfer-Encoding"] = encoding  # The parser knows it only without spaces around it.
    data = part.get_payload(decode=True)
    assert isinstance(data, bytes)
    if any(isinstance(defect, _UNDECODED) for defect in part.defects):
        collector.add_gap("a part of the mail is damaged")
    mime_type, charset = part.get_content_type(), part.get_content_charset()
    if mime_type.startswith("multipart/"):
        collector.add_gap("a part of the mail is damaged")  # Its boundary was not found.
    if mime_type in ("application/octet-stream", "text/plain"):
        mime_type = type_from_name(_header_text(part.get_filename() or "")) or mime_type
    format = format_of(mime_type, data)
    if format == "html" and charset:
        html.read_source(decoded(data, charset), collector)
    elif format == "text" and mime_type.startswith("text/"):
        _read_plain_text(part, decoded(data, charset), collector)
    else:
        collector.add_file(mime_type, data)


def _read_plain_text(part: Message, text: str, collector: Collector) -> None:
    if str(part.get_param("format")).lower() == "flowed":
        text = _SOFT_BREAK.sub("" if str(part.get_param("delsp")).lower() == "yes" else " ", text)
    if _UUENCODED.search(text):
        collector.add_gap("it holds a uuencoded file, which is not read")
    collector.add_text(text)
