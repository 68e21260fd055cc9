"""Runs that change the real files, as `--allow-overwrite` asks."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

from detsdk._system.subprocesses import Child, ProcessTree
from detsdk._workspace.caches import Caches
from detsdk._workspace.interface import Change, Run, Workspace
from detsdk._workspace.processes import Warded

#: The type of each path, and for a file or link its inode, size and times.
Stamps = dict[str, tuple[int, ...]]


class InPlaceWorkspace(Workspace):
    """A workspace without protection, which finds changes by comparing the files' stamps."""

    protection = "none"
    description = "The runs wrote to the real files, so each saw what the one before had left."

    def __init__(self, folder: Path) -> None:
        self._folder = os.path.realpath(folder)
        self._caches = Caches(self._folder)

    def start(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        records: Path,
        stdout: IO[bytes],
        stderr: IO[bytes],
    ) -> Run:
        before = stamps(os.getcwd(), self._folder)
        plan = {"command": command, "environment": environment, "leftovers": [self._folder]}
        processes = (
            Warded(plan, stdout, stderr)
            if sys.platform == "linux"
            else Child(command, environment, stdout, stderr)
        )
        self._caches.begin(environment, records)
        return _InPlaceRun(processes, before, self._folder, self._caches)


class _InPlaceRun(Run):
    def __init__(
        self, processes: ProcessTree, before: Stamps, own_folder: str, caches: Caches
    ) -> None:
        super().__init__(processes)
        self._before, self._own_folder, self._caches = before, own_folder, caches
        self._opened: set[str] = set()

    def changes(self, opened: Iterable[str] = ()) -> list[Change]:
        self._opened.update(map(os.path.realpath, opened))
        after = stamps(self._home, self._own_folder)
        for path in self._opened - after.keys():
            if os.path.isfile(path) and not Path(path).is_relative_to(self._own_folder):
                after[path] = _stamp(os.stat(path))
        found = self._caches.marked(differences(self._before, after))
        self.warmed_caches = any(each.is_cache for each in found)
        return found


def stamps(top: str, skipped: str) -> Stamps:
    found: Stamps = {}
    folders = [top]
    for folder in folders:
        with contextlib.suppress(PermissionError, FileNotFoundError):  # closed, or just deleted
            for entry in list(os.scandir(folder)):
                if not entry.is_dir(follow_symlinks=False):
                    with contextlib.suppress(FileNotFoundError):
                        found[entry.path] = _stamp(entry.stat(follow_symlinks=False))
                elif entry.path != skipped:
                    found[entry.path] = (stat.S_IFDIR,)
                    folders.append(entry.path)
    return found


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    kind = stat.S_IFMT(status.st_mode)
    return kind, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def differences(before: Stamps, after: Stamps) -> list[Change]:
    gone = before.keys() - after.keys()
    found = [Change(path, "deleted") for path in gone if os.path.dirname(path) not in gone]
    for path, stamp in after.items() - before.items():
        if stamp[0] == stat.S_IFDIR:
            found.append(Change(path, "folder"))
        elif stamp[0] in (stat.S_IFREG, stat.S_IFLNK):
            found.append(Change(path, "file" if stamp[0] == stat.S_IFREG else "link", Path(path)))
    return sorted(found, key=lambda each: each.path)
