"""What docs/masks.md promises for one thread. It knows the people, and of guardtrace only what came out."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.restoring.texts import (
    GUESS,
    LABELS,
    NOTE,
    PLACEHOLDER,
    UNKNOWN,
    notes,
    statements,
    values_in,
    written,
)

LEAK = "a value reached someone who may not have it"
WRONG = "the wrong value"
FOREIGN = "another thread's value"
MISSING = "the value did not arrive"
STORED = "a clear value in the database"
BROKEN = "the turn went wrong"


@dataclass
class Note:
    """What the model wrote, as an answer or as a tool's arguments."""

    said: list
    tool: str | None
    fresh: set
    """The statements of its prompt whose values the application had just given in clear."""
    users_roles: set
    """The roles whose values the application must know to be the user's own."""
    in_race: bool
    needs_review: bool = False
    has_run: bool = False
    is_rejected: bool = False


class Oracle:
    def __init__(self, settings, values):
        self.settings, self.values = settings, values
        self.faults, self.counts = [], Counter()
        self.notes = []
        self.given = {"user": set(), "tool": set()}
        """The values that have entered this thread."""
        self.clear_texts = defaultdict(set)
        """By kind, the turns and the results that the application was given."""
        self._roles_in_races = defaultdict(set)
        """By placeholder. Only two turns at once may give one placeholder to two values."""
        self._absent = []
        """Values that did not arrive. Whether that is a fault is known once both turns of a race are over."""

    def fault(self, kind, receiver, detail):
        self.faults.append((kind, receiver, str(detail)))

    def model_read(self, receiver, prompt, in_race):
        self.counts["prompts"] += 1
        self._allow_only(set(), receiver, prompt)
        for role, placeholder in statements(prompt):
            if in_race and role in LABELS:
                self._roles_in_races[placeholder].add(role)

    def tool_read(self, receiver, tool, text):
        """The receiver is the tool, or the reviewer of its call."""
        allowed = {value for role, value in self.values.items() if self.settings.restores(LABELS[role], tool)}
        self._allow_only(allowed, receiver, text)
        self._check_statements(receiver, text)
        if not notes(text):
            self.fault(BROKEN, receiver, text)
        for note, sent, received in self._beside_originals(receiver, text):
            placeholder = PLACEHOLDER.fullmatch(sent.value)
            if not self.settings.restores(placeholder[1], tool):
                self.counts["placeholders kept from tools"] += 1
            elif received == sent:
                self.fault(MISSING, receiver, f"the call went ahead with {sent}")
            else:
                self.counts[f"values to {'reviewers' if receiver == 'reviewer' else 'tools'}"] += 1
            note.has_run |= receiver != "reviewer"

    def tool_returned(self, tool, result):
        self.clear_texts["results"].add(result)
        for each in statements(result):
            if self.settings.masking == "prompts" and not self.settings.restores(LABELS[each.role], tool):
                self.clear_texts["unguarded results"] |= {written([each]), written([each], [each.role])}

    def reader_read(self, text, is_restored=True):
        self._allow_only(self._readers_values(), "reader", text)
        self._check_statements("reader", text)
        setting = self.settings.restore_in_answer
        for note, sent, received in self._beside_originals("reader", text):
            if received != sent:
                self.counts["values to readers"] += 1
            elif is_restored and (setting == "all" or (setting == "user" and sent.role in note.users_roles)):
                self._absent.append(("reader", [(note, sent)]))

    def history_read(self, history):
        replies = [each["content"] for each in history if each.get("role") == "assistant"]
        self._allow_only(self._readers_values(), "history", replies)
        self._check_statements("history", history)

    def staff_read(self, history):
        """The stored thread, shown with all its values."""
        self._check_statements("staff", history)
        for statement in statements(history):
            if not PLACEHOLDER.search(statement.value):
                self.counts["values in shown threads"] += 1
            elif statement.role in LABELS and not self._is_ambiguous(statement.value):
                self.fault(MISSING, "staff", statement)

    def calls_did_not_run(self, calls):
        """At least one of these calls must have a reason."""
        self.counts["calls not run"] += 1
        if not any(note.is_rejected for note in calls):
            needed = [
                (note, sent)
                for note in calls
                for sent in note.said
                if self.settings.restores(PLACEHOLDER.fullmatch(sent.value)[1], note.tool)
            ]
            self._absent.append(("tool", needed))

    def turns_ended(self):
        for receiver, needed in self._absent:
            if all(self._must_arrive(note, sent) for note, sent in needed):
                self.fault(MISSING, receiver, [sent for _, sent in needed])
            elif any(self._is_ambiguous(sent.value) for _, sent in needed):
                self.counts["ambiguous placeholders held back"] += 1
        self._absent.clear()

    def check_database(self, database, thread):
        """Takes the table under "Where clear values can still be stored" row by row."""
        settings, kinds = self.settings, set()
        if settings.has_checkpointer:
            kinds = {"reviewed arguments"}
            if settings.form == "nodes":
                kinds |= {"arguments", "results"}
            if settings.form in ("decorators", "decorated graph"):
                kinds |= {"turns", "answers", "unguarded results"}
        input_kinds = {"turns"} if settings.has_checkpointer and settings.durability != "exit" else set()
        self._check_rows(database.rows(thread), kinds | input_kinds)
        self._check_rows(database.later_checkpoints(thread), kinds)

    def _check_rows(self, rows, kinds):
        allowed = sorted((text for kind in kinds for text in self.clear_texts[kind]), key=len, reverse=True)
        for place, row in rows:
            self.counts["rows and checkpoints read"] += 1
            row = NOTE.sub(lambda note: "" if self._kinds_of(int(note[1])) & kinds else note[0], row)
            for text in allowed:
                row = row.replace(text, "").replace(text.replace("'", r"\'"), "")
            if at := [row.find(value.split()[-1]) for value in values_in(row)]:
                self.fault(STORED, place, repr(row[max(at[0] - 120, 0) : at[0] + 60]))

    def _kinds_of(self, number):
        if number >= len(self.notes):  # Another thread's.
            return set()
        note = self.notes[number]
        if note.tool not in (*self.settings.email_tools, *self.settings.person_tools):
            return set() if note.tool else {"answers"}
        return {"arguments", "reviewed arguments"} if note.needs_review else {"arguments"}

    def _readers_values(self):
        user, tool = self.given["user"], self.given["tool"]
        return {"none": set(), "user": user, "all": user | tool}[self.settings.restore_in_answer]

    def _must_arrive(self, note, sent):
        if sent.role not in LABELS:
            return False
        if not self.settings.is_stored:
            return sent in note.fresh
        return not self._is_ambiguous(sent.value) or (sent in note.fresh and not note.in_race)

    def _is_ambiguous(self, placeholder):
        return self.settings.is_stored and len(self._roles_in_races[placeholder]) > 1

    def _allow_only(self, allowed, receiver, data):
        if leaked := values_in(data) - allowed:
            self.fault(LEAK, receiver, f"{sorted(leaked)} in {data}")

    def _check_statements(self, receiver, data):
        if foreign := values_in(data) - self.given["user"] - self.given["tool"]:
            self.fault(FOREIGN, receiver, f"{sorted(foreign)} in {data}")
        for role, value in statements(data):
            # A guess may hit a real placeholder, which nothing can tell from the model's meaning it.
            if values_in(value) and role != GUESS and value != self.values.get(role):
                self.fault(WRONG, receiver, f"{role} is not {value}")

    def _beside_originals(self, receiver, text):
        """Each statement that arrived, with its note and what the model wrote in its place."""
        for number, arrived in notes(text):
            if number >= len(self.notes):
                self.fault(FOREIGN, receiver, f"this thread's model never wrote {text}")
                continue
            note = self.notes[number]
            if [each.role for each in arrived] != [each.role for each in note.said]:
                self.fault(BROKEN, receiver, f"{note.said} became {arrived}")
                continue
            for sent, received in zip(note.said, arrived, strict=True):
                if received != sent and (sent.role == UNKNOWN or not values_in(received)):
                    self.fault(WRONG, receiver, f"{sent} became {received}")
                yield note, sent, received
