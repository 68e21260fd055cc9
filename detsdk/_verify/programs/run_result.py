"""What one run of a program has left, in a form that can be compared with another run's."""

from __future__ import annotations

import itertools
import linecache
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from detsdk._observer.events import Gap
from detsdk._verify.programs.lock_record import Record

#: Those that say most about a difference come first.
Kind = Literal["weights", "record", "file", "output", "variable"]
KINDS = get_args(Kind)
Origin = Literal["workers", "commands"]
#: How lines are paired. "sections" has a section for each thread or task.
Mode = Literal["ordered", "unordered", "sections"]
#: The kinds whose listings hold `StepRecord`s, in which nothing is excused.
EXACT = ("weights", "record")


class ResultKey(NamedTuple):
    """Which of a run's results something is."""

    kind: Kind
    #: A record's name, a file's path, "stdout" or "stderr".
    name: str = ""
    rank: str | None = None
    #: Who made it, if not the main thread of the program or of a rank.
    origin: Origin | None = None
    #: Whether it is what native code wrote to stderr, or detsdk's own warnings.
    is_native: bool = False

    def __str__(self) -> str:
        nouns = {"weights": "the weights", "variable": "the final values"}
        noun = f"the record {self.name!r}" if self.kind == "record" else nouns.get(self.kind)
        workers = " in threads or children" if self.kind in EXACT else " from threads and workers"
        origin = {"workers": workers, "commands": " from commands", None: ""}[self.origin]
        native = " from native code" * self.is_native
        return f"{noun or self.name}{of_rank(self.rank)}{origin}{native}"


def of_rank(rank: str | None) -> str:
    """The words that follow the name of something that a rank has made."""
    return "" if rank is None else f" of rank {rank}"


class Listing(NamedTuple):
    """One result, stored as lines: records and variables as JSON, and all else as text."""

    key: ResultKey
    mode: Mode
    path: Path
    #: For a file: the digest of its bytes, or what it is if it has none.
    digest: str = ""


class Listings:
    """The listings and gaps of a run, while they are being collected."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.folder, self._numbers = folder, itertools.count()
        self.found: dict[ResultKey, Listing] = {}
        self.gaps: list[Gap] = []

    def add(self, key: ResultKey, mode: Mode, digest: str = "") -> Path:
        """Where to write the key's listing, which is added if it is new."""
        if key not in self.found:
            path = self.folder / f"listing-{next(self._numbers)}"
            self.found[key] = Listing(key, mode, path, digest)
        return self.found[key].path

    def leave_out(self, key: ResultKey, reason: str) -> None:
        """Note that a result is not compared."""
        self.found.pop(key, None)
        self.gaps.append(Gap(str(key), reason))


@dataclass(frozen=True)
class RunInputs:
    """What a run was handed that is new in every run, and so can explain a difference."""

    #: The least and the greatest reading that each clock can have given it, in seconds.
    clocks: Mapping[str, tuple[float, float]]
    #: Names and numbers, by their kind and in the order in which it got them.
    identifiers: Mapping[str, Sequence[Any]]
    #: Some of the addresses that its processes have used.
    addresses: Sequence[int]
    #: How many seconds ahead of the first run's its clock was, if it replayed that run's readings.
    shift: int | None = None
    #: How many more seconds ahead its time of day was.
    lead: int = 0


@dataclass(frozen=True)
class Observations:
    """What a run's Python processes have reported of themselves."""

    #: The most optimizer steps that one of them took.
    steps: int
    is_cut_short: bool
    problems: Sequence[str]
    #: The lines of code that cannot be read from a file here, by path.
    sources: Mapping[str, Sequence[str]] = field(default_factory=dict)
    libraries: Sequence[str] = ()
    is_watched: bool = True
    is_this_python: bool = False
    has_fixed_hashing: bool = False
    #: If one step alone was traced: its number, and what stands for each file and variable read.
    only_step: int | None = None
    inputs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class RunResult:
    """One finished run."""

    #: Holds its traces and clock readings.
    folder: Path
    listings: Mapping[ResultKey, Listing]
    gaps: Sequence[Gap]
    inputs: RunInputs
    observed: Observations
    lock: Record
    #: Its working directory. Empty for a saved run.
    home: str = ""
    #: The commands that were still running when verify stopped waiting for them.
    unfinished: Sequence[str] = ()
    has_warmed_caches: bool = False

    @cached_property
    def files(self) -> dict[str, Listing]:
        """The listings of its files, links, empty folders and deletions, by path."""
        return {key.name: each for key, each in self.listings.items() if key.kind == "file"}

    def traces(self) -> list[Path]:
        """The trace of each process, if it was traced."""
        return sorted(self.folder.glob("trace-*.jsonl"))

    def source_lines(self, file: str) -> Sequence[str]:
        """The lines of a file that its trace names."""
        if file in self.observed.sources or not self.home:
            return self.observed.sources.get(file, ())
        linecache.checkcache(path := os.path.join(self.home, file))  # it may have been edited
        return [line.rstrip("\r\n") for line in linecache.getlines(path)]
