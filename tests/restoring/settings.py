"""How a seed's application is built and called."""

from dataclasses import dataclass

LANGGRAPH_FORMS = ("middleware", "decorators", "decorated graph", "nodes")
FORMS = (*LANGGRAPH_FORMS, "conversation", "agents sdk")
TOOLS = ("send", "look_up", "search")


@dataclass(frozen=True)
class Settings:
    form: str
    memory: str
    """`store` for Postgres; without one, `thread id` or `nothing`."""
    masking: str
    """`prompts` for guards at pre alone; otherwise they hold a reply back, `whole` or in `windows`."""
    restore_in_answer: str
    client_keeps: str
    """Where it sends the history: `what was shown` to the user, or `everything` that a run returned."""
    shortening: str
    """What becomes of earlier turns: `none`, `trimmed`, `summarised` or `summarised by middleware`."""
    durability: str
    reuses_conversation: bool
    """Whether a worker keeps its `Conversation` from one turn of a thread to the next."""
    email_tools: tuple[str, ...] = ("send", "look_up")
    person_tools: tuple[str, ...] = ("send",)
    masks_come_first: bool = True

    @property
    def is_stored(self):
        return self.memory == "store"

    @property
    def has_checkpointer(self):
        return self.is_stored and self.form in LANGGRAPH_FORMS

    @property
    def can_review(self):
        return self.is_stored or self.form not in LANGGRAPH_FORMS

    def restores(self, label, tool):
        return tool in (self.email_tools if label == "Email" else self.person_tools)


def draw_settings(seed, random):
    """Any 18 seeds in a row have each form twice with a store, and once without."""
    form = FORMS[seed % len(FORMS)]
    is_stored = seed // len(FORMS) % 3 < 2
    shortenings = ["none", "trimmed"]
    if not (is_stored and form in LANGGRAPH_FORMS):
        shortenings += ["summarised"]
    elif form == "middleware":
        shortenings += ["summarised by middleware"] * 2
    has_windows = form not in ("nodes", "decorated graph")
    return Settings(
        form,
        memory="store" if is_stored else random.choice(["thread id", "nothing"]),
        masking=random.choice(["prompts", "whole", "windows"] if has_windows else ["prompts", "whole"]),
        restore_in_answer=random.choice(["user", "user", "all", "all", "none"]),
        client_keeps=random.choice(["what was shown", "everything"]),
        shortening=random.choice(shortenings),
        durability=random.choice(["sync", "async", "exit"]),
        reuses_conversation=random.random() < 0.5,
    )


@dataclass(frozen=True)
class Request:
    """What a worker is asked to do."""

    settings: Settings
    thread: str
    keys: str
    messages: list
    action: str = "turn"
    """`turn`, `resume` after a crash, `answer` to reviews, or `show` the thread with its values."""
    is_async: bool = False
    streams: bool = False
    trims: bool = False
    """Whether to remove all but the last turn from a checkpointer's thread."""
    answers: dict | None = None
