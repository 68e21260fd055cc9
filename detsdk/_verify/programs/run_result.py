"""What one run has left, as lines of text that can be compared with another run's."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Kind = Literal["weights", "record", "file", "output", "variable"]
#: How lines are paired. "exact" excuses nothing. "sections" has a section for each thread, task or
#: variable, which begins with a line that starts with `SECTION`.
Mode = Literal["exact", "ordered", "unordered", "sections"]
SECTION = "\x1e"
VARIABLES = "the final values"


@dataclass(frozen=True)
class Listing:
    kind: Kind
    mode: Mode
    #: A file's name in the run's folder.
    file: str
    rank: str | None = None
    #: For a file: the digest of its bytes.
    digest: str = ""


@dataclass
class RunResult:
    folder: Path
    #: By what the report calls them.
    results: dict[str, Listing] = field(default_factory=dict)
    #: By path. Links, empty folders and deletions are listed too.
    files: dict[str, Listing] = field(default_factory=dict)
    #: The least and the greatest reading that each clock can have given it, in seconds.
    clocks: dict[str, tuple[float, float]] = field(default_factory=dict)
    #: How many seconds ahead of the first run's its clock was, if it replayed that run's readings.
    shift: int | None = None
    #: How many more seconds ahead its time of day was.
    lead: int = 0
    #: The names and numbers that it was handed, in that order and by their kind.
    identifiers: dict[str, list[Any]] = field(default_factory=dict)
    #: Some of the addresses that its processes have used.
    addresses: list[int] = field(default_factory=list)
    #: What was left out, by the reason.
    not_compared: dict[str, list[str]] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    #: The commands that were still running when verify stopped waiting for them.
    unfinished: list[str] = field(default_factory=list)
    #: The libraries that have computed and that portable mode does not cover.
    not_portable: tuple[str, ...] = ()
    #: The libraries, or their functions, whose draws the lock has left random.
    left_random: tuple[str, ...] = ()
    steps: int = 0
    is_cut_short: bool = False
    has_warmed_caches: bool = False
    is_watched: bool = False
    is_this_python: bool = False
    has_fixed_hashing: bool = False
    home: str = ""
    lock: dict[str, Any] | None = None
    is_locked_at_startup: bool = False
    locks_itself: bool = False
    #: The text of code that cannot be read from a file here, by path.
    sources: dict[str, list[str]] = field(default_factory=dict)

    def path_of(self, listing: Listing) -> Path:
        return self.folder / listing.file

    def new_file(self) -> str:
        """A name for the next listing."""
        return f"listing-{len(self.results) + len(self.files)}"

    def leave_out(self, name: str, reason: str) -> None:
        self.not_compared.setdefault(reason, []).append(name)

    def traces(self) -> list[Path]:
        return sorted(self.folder.glob("trace-*.jsonl"))
