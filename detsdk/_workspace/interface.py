"""What every kind of workspace offers."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from detsdk._system.subprocesses import ProcessTree
from detsdk._workspace import keeping

Kind = Literal["file", "link", "folder", "deleted"]


@dataclass(frozen=True)
class Change:
    """Something that a run wrote, made or deleted. A deleted folder stands for all that it held."""

    #: Absolute, and with the links in its folders resolved.
    path: str
    kind: Kind
    #: Where the file or link can be read until `Run.discard()`.
    stored: Path | None = None
    #: Bytecode, a compiler's cache or a download, which is no result of the program.
    is_cache: bool = False


class Run(ABC):
    """One run. Call `wait`, `changes`, optionally `keep`, then `end` and `discard`."""

    #: Whether the run paid for a download or compilation that later runs get. Set by `end()`.
    warmed_caches = False

    def __init__(self, processes: ProcessTree) -> None:
        self._processes, self._home = processes, os.getcwd()
        self.pid = processes.pid

    def wait(self, seconds: float) -> int | None:
        """The program's exit status as `Popen` gives it, or None if it is still running."""
        return self._processes.wait(seconds)

    def background(self) -> list[str]:
        """The command lines of the run's processes that are alive."""
        return self._processes.command_lines()

    def refusal(self) -> str | None:
        """Why the run was killed, if one of its writes could not be kept aside."""
        return self._processes.refusal()

    @abstractmethod
    def changes(self, opened: Iterable[str] = ()) -> list[Change]:
        """What the run has changed, by path. `opened` is what Python opened for writing."""

    def keep(self, directory: Path) -> None:
        """Copy the files that the run wrote, except caches."""
        results = (each for each in self.changes() if not each.is_cache and each.kind != "deleted")
        keeping.copy({each.path: each.stored for each in results}, self._home, Path(directory))

    def end(self) -> None:
        """End the processes that are left, as Ctrl-C would and then by force."""
        self._processes.end()

    def discard(self) -> None:
        """Remove what was kept aside."""
        self._processes.close()


class Workspace(ABC):
    """Where runs start, one after another. Each must be discarded before the next starts."""

    #: A fixed word for the JSON report.
    protection: str
    #: One sentence for people.
    description: str

    def fall_back(self) -> Workspace | None:
        """Return a workspace in which a refused run may succeed, once that run is discarded."""
        return None

    @abstractmethod
    def start(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        records: Path,
        stdout: IO[bytes],
        stderr: IO[bytes],
    ) -> Run:
        """Start a run in the current folder. Its writes to `records` are real, and no changes."""
