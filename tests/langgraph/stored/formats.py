"""The released formats of a stored thread, and the files that hold each one's threads."""

import importlib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Format:
    number: int
    commit: str
    """The released commit that wrote the files."""
    modules: tuple
    """Those that describe its threads. They are imported late, since an earlier release lacks their names."""

    @property
    def sqlite(self):
        return Path(__file__).with_name(f"format{self.number}.sqlite")

    @property
    def postgres_dump(self):
        return Path(__file__).with_name(f"format{self.number}.sql.gz")

    def threads(self):
        modules = [importlib.import_module(f"{__package__}.{name}") for name in self.modules]
        return {name: thread for module in modules for name, thread in module.THREADS.items()}


FORMATS = (Format(1, "08b972b", ("threads",)), Format(2, "9733ee9", ("threads", "since_format2")))
