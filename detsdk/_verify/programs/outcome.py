"""What one run has left, as lines of text that can be compared with another run's."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Kind = Literal["weights", "record", "file", "output"]
#: "exact" takes every character, and "log" pairs lines by their wording.
Mode = Literal["exact", "ordered", "unordered", "log"]


@dataclass(frozen=True)
class Listing:
    kind: Kind
    mode: Mode
    #: A file's name in the run's folder.
    file: str
    rank: str | None = None
    #: For a file: the digest of its bytes, and how many of them were there before the run.
    digest: str = ""
    size: int = 0
    start: int = 0


@dataclass
class Outcome:
    folder: Path
    #: By what the report calls them.
    results: dict[str, Listing] = field(default_factory=dict)
    #: By path.
    files: dict[str, Listing] = field(default_factory=dict)
    #: What tells noise from results: the run's first and last second, and the names it was dealt.
    window: tuple[float, float] = (0, 0)
    processes: list[int] = field(default_factory=list)
    temporary: list[str] = field(default_factory=list)
    uuids: list[str] = field(default_factory=list)
    #: The files that were left out, by the reason.
    ignored: dict[str, list[str]] = field(default_factory=dict)
    #: Where it has read a file that an earlier run wrote, by path.
    leftovers: dict[str, str | None] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    steps: int = 0
    is_cut_short: bool = False
    #: Whether it has had a second thread or a child.
    is_concurrent: bool = False
    is_watched: bool = False
    is_this_python: bool = False
    has_fixed_hashing: bool = False
    home: str = ""
    lock: dict[str, Any] | None = None
    is_locked_at_startup: bool = False
    locks_itself: bool = False
    #: For a saved trace: the text of the user's files, by path.
    sources: dict[str, list[str]] | None = None

    def path_of(self, listing: Listing) -> Path:
        return self.folder / listing.file

    def new_file(self) -> str:
        """A name for the next listing."""
        return f"listing-{len(self.results) + len(self.files)}"

    def traces(self) -> list[Path]:
        return sorted(self.folder.glob("trace-*.jsonl"))
