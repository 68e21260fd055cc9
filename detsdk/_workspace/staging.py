"""Runs whose writes go to a stage, which is a set of folders laid over the real files."""

from __future__ import annotations

import os
import stat
import uuid
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from detsdk._system.subprocesses import ProcessTree
from detsdk._workspace.changes import Change
from detsdk._workspace.interface import Launch, Run, Workspace
from detsdk._workspace.processes import UnavailableError, Warded
from detsdk._workspace.warden.family import remove_tree

SHARED_MEMORY = "/dev/shm"
_TRIAL_SECONDS = 60


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class Stage:
    """The folders that receive one run's writes."""

    def __init__(self, folder: str, memory: str | None) -> None:
        self.folder, self.memory = folder, memory
        #: For each real folder that is covered, the one that takes the writes below it.
        self.uppers: dict[str, str] = {}
        #: Real folders that have a likeness in the stage before the run starts.
        self.prepared: dict[str, str] = {}
        for each in self.roots():
            os.mkdir(each, stat.S_IRWXU)

    def roots(self) -> list[str]:
        return [self.folder, *filter(None, [self.memory])]

    def cover(self, path: str) -> str:
        """Make the folder for the writes below `path`. Shared memory has to stay in memory."""
        root = self.memory if self.memory and is_within(path, SHARED_MEMORY) else self.folder
        upper = self.uppers[path] = self.prepared[path] = f"{root}/{len(self.uppers)}"
        os.mkdir(upper)
        return upper

    def prepare(self, path: str) -> str:
        """Make a folder, and those above it, in the stage."""
        if path not in self.prepared:
            parent, name = os.path.split(path)
            self.prepared[path] = os.path.join(self.prepare(parent), name)
            os.mkdir(self.prepared[path])
        return self.prepared[path]

    def remove(self) -> None:
        for each in self.roots():
            remove_tree(each)

    def entries(self) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """All that the stage holds, by the paths that the run knows."""
        folders = list(self.uppers.items())
        for path, upper in folders:
            allow(upper, os.R_OK | os.X_OK)
            for entry in list(os.scandir(upper)):
                yield (inner := os.path.join(path, entry.name)), entry
                if entry.is_dir(follow_symlinks=False):
                    folders.append((inner, entry.path))


def allow(stored: str, rights: int) -> None:
    """Give the owner rights to a stored file, which a run may have left unreadable."""
    if not os.access(stored, rights):
        os.chmod(stored, os.stat(stored).st_mode | rights << 6)


class StagedWorkspace(Workspace):
    """A workspace that gives each run a new stage. Subclasses send the writes there."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        is_real = os.path.realpath(SHARED_MEMORY) == SHARED_MEMORY
        has_memory = is_real and os.access(SHARED_MEMORY, os.W_OK)
        self._memory = f"{SHARED_MEMORY}/detsdk-{uuid.uuid4().hex}" if has_memory else None

    @abstractmethod
    def plan(self, stage: Stage, records: str) -> dict[str, Any]:
        """Cover the real folders, lend the caches, and say what the warden must do."""

    @abstractmethod
    def hidden(self, stage: Stage, entries: Mapping[str, os.DirEntry[str]]) -> Iterable[str]:
        """The real paths that the run has deleted, though it may have made them anew."""

    def try_out(self) -> None:
        """Raise `UnavailableError` or `OSError` unless a real write is kept aside here."""
        (records := Path(self.folder, "trial")).mkdir()
        try:
            with (records / "output").open("wb") as output:
                command = ["/bin/sh", "-c", ': > "$0"', f"{self.folder}.trial"]
                run = self.start(command, {}, records=records, stdout=output, stderr=output)
            try:
                run.wait(_TRIAL_SECONDS)
                if command[-1] not in (each.path for each in run.changes()):
                    printed = (records / "output").read_text(errors="replace").strip()
                    raise UnavailableError(printed or "a trial write was not kept aside")
            finally:
                run.discard()
        finally:
            remove_tree(str(records))
            Path(f"{self.folder}.trial").unlink(missing_ok=True)

    def _start(self, launch: Launch) -> Run:
        stage = Stage(f"{self.folder}/stage", self._memory)
        try:
            plan, leftovers = self.plan(stage, launch.records), [*stage.roots(), self.folder]
            return _StagedRun(Warded(launch, leftovers=leftovers, **plan), self, stage)
        except BaseException:
            stage.remove()
            raise


def _deleted(
    hidden: Iterable[str], entries: Mapping[str, os.DirEntry[str]], stage: Stage
) -> set[str]:
    """The topmost real paths at which the run now finds nothing."""
    folders = {path for path, each in entries.items() if each.is_dir(follow_symlinks=False)}
    folders.update(stage.uppers)
    paths, found = [path for path in hidden if os.path.dirname(path) in folders], set()
    for path in paths:
        if path not in entries or is_whiteout(entries[path]):
            found |= {path} if os.path.lexists(path) else set()
        elif path in folders and os.path.isdir(path) and not os.path.islink(path):
            folders.remove(path)
            paths += (os.path.join(path, name) for name in os.listdir(path))
    return found


def is_whiteout(entry: os.DirEntry[str]) -> bool:
    """Return whether an entry is overlayfs's mark of a deletion: a device whose number is 0."""
    if entry.is_symlink() or entry.is_file() or entry.is_dir():
        return False
    return stat.S_ISCHR(entry.stat().st_mode) and not entry.stat().st_rdev


class _StagedRun(Run):
    def __init__(self, processes: ProcessTree, workspace: StagedWorkspace, stage: Stage) -> None:
        super().__init__(processes)
        self._workspace, self._stage = workspace, stage
        self._lasting: list[Change] | None = None

    def changes(self, opened: Iterable[str] = ()) -> list[Change]:
        entries, found = dict(self._stage.entries()), []
        for path, entry in entries.items():
            if entry.is_symlink():
                found.append(Change(path, "link", Path(entry.path)))
            elif entry.is_file():
                allow(entry.path, os.R_OK)
                found.append(Change(path, "file", Path(entry.path)))
            elif entry.is_dir() and (os.path.islink(path) or not os.path.isdir(path)):
                found.append(Change(path, "folder"))
        gone = _deleted(self._workspace.hidden(self._stage, entries), entries, self._stage)
        found += (Change(path, "deleted") for path in gone)
        own = [self._workspace.folder, *self._stage.roots()]
        found = [each for each in found if not any(is_within(each.path, top) for top in own)]
        return self._workspace.caches.marked(sorted(found, key=lambda each: each.path))

    def end(self) -> None:
        super().end()
        if self._lasting is None:
            self._lasting = self._workspace.caches.lasting(self.changes())
            self.warmed_caches = self._workspace.caches.would_grow(self._lasting)

    def discard(self) -> None:
        super().discard()
        try:
            self._workspace.caches.take(self._lasting or [])
        finally:
            self._lasting = []
            self._stage.remove()
