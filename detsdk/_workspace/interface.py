"""What every kind of workspace offers."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from detsdk._system.subprocesses import ProcessTree
from detsdk._workspace.caches import Caches
from detsdk._workspace.changes import Change, copy


class Launch(NamedTuple):
    """The arguments of `Workspace.start`."""

    command: Sequence[str]
    environment: Mapping[str, str]
    #: With its links resolved.
    records: str
    outputs: tuple[IO[bytes], IO[bytes]]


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
        copy(self.changes(), self._home, Path(directory))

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

    def __init__(self, folder: Path) -> None:
        self.folder = os.path.realpath(folder)
        self.caches = Caches(f"{self.folder}/carried")

    def fall_back(self) -> Workspace | None:
        """Return a workspace in which a refused run may succeed, once that run is discarded."""
        return None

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
        self.caches.begin(environment, records)
        return self._start(
            Launch(command, environment, os.path.realpath(records), (stdout, stderr))
        )

    @abstractmethod
    def _start(self, launch: Launch) -> Run: ...
