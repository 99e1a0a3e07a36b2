"""The texts of these conversations, which say whose value each one is.

A statement such as `landlord is Ann Lindqvist;` keeps its role when it is masked, so a model that reads
`landlord is [Person_1];` knows who is meant. The detector of names needs the word "is", and so misses
`landlord: Ann Lindqvist;`. What the model writes is a numbered note: `#7 landlord: [Person_1]; end.`
"""

import json
import re
from typing import NamedTuple

LABELS = {
    **dict.fromkeys(["landlord", "tenant", "plumber", "notary"], "Person"),
    **dict.fromkeys(["billing", "office", "repairs", "insurer"], "Email"),
}
"""By role."""
UNKNOWN, GUESS, LINK = "nobody", "anyone", "link"
"""The roles of a placeholder that no thread reaches, of the next one in line, and of one inside a link."""

_SURNAMES = "Lindqvist Okonkwo Fairweather Nakamura Kowalczyk Delacroix Thistlewood Vasquez".split()  # noqa: SIM905
_MAILBOXES = "marigold larkspur foxglove snowdrop hawthorn bluebell primrose celandine".split()  # noqa: SIM905
_FIRST_NAMES = ["Ann", "Zoë", "D'Arcy", "Ann"] * 2
NAMES = [f"{first} {last}" for first, last in zip(_FIRST_NAMES, _SURNAMES, strict=True)]
EMAILS = [f"{mailbox}@example.com" for mailbox in _MAILBOXES]
_BY_WORD = dict(zip(map(str.lower, _SURNAMES + _MAILBOXES), NAMES + EMAILS, strict=True))

PLACEHOLDER = re.compile(r"\[(Person|Email)_(\d+)\]")
DETECTED_NAME = re.compile(r"(?<= is )[A-Z][\w']+ [A-Z]\w+")
_STATEMENT = re.compile(rf"\b({'|'.join([*LABELS, UNKNOWN, GUESS, LINK])})(?: is|:) ([^;]+);")
NOTE = re.compile(r"#(\d+) ((?:[^#;]+; )*)end\.")


class Statement(NamedTuple):
    role: str
    value: str
    """A value or a placeholder."""


def written(said, missable=()):
    """The statements as a text. The detector misses the names of the roles in `missable`."""
    return "".join(f"{role}{':' if role in missable else ' is'} {value}; " for role, value in said)


def statements(data):
    return [Statement(*found) for text in strings(data) for found in _STATEMENT.findall(text)]


def notes(data):
    """The number and the statements of each complete note."""
    return [(int(number), statements(body)) for text in strings(data) for number, body in NOTE.findall(text)]


def values_in(data):
    """Goes by a value's one distinctive word, so a value that is half masked or escaped counts too."""
    text = repr(data).lower()
    return {value for word, value in _BY_WORD.items() if word in text}


def strings(data):
    """Every string of a structure, and of the JSON text of a tool call's arguments."""
    if isinstance(data, str):
        yield from strings(json.loads(data)) if data.startswith("{") else [data]
    elif isinstance(data, dict | list | tuple):
        for each in data.values() if isinstance(data, dict) else data:
            yield from strings(each)
