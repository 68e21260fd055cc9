"""Runs that change the real files, as `--allow-overwrite` asks."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from detsdk._system.subprocesses import Child
from detsdk._workspace.changes import Change
from detsdk._workspace.interface import Launch, Run, Workspace
from detsdk._workspace.processes import Warded

#: The type of each path, and for a file or link its inode, size and times.
Stamps = dict[str, tuple[int, ...]]


class InPlaceWorkspace(Workspace):
    """A workspace without protection, which finds changes by comparing the files' stamps."""

    protection = "none"
    description = "The runs wrote to the real files, so each saw what the one before had left."

    def _start(self, launch: Launch) -> Run:
        return _InPlaceRun(self, launch)


class _InPlaceRun(Run):
    def __init__(self, workspace: Workspace, launch: Launch) -> None:
        self._own_folder, self._caches = workspace.folder, workspace.caches
        self._before = stamps(os.getcwd(), workspace.folder)
        self._opened: set[str] = set()
        if sys.platform == "linux":
            super().__init__(Warded(launch, leftovers=[workspace.folder]))
        else:
            super().__init__(Child(launch.command, launch.environment, *launch.outputs))

    def changes(self, opened: Iterable[str] = ()) -> list[Change]:
        self._opened.update(map(os.path.realpath, opened))
        after = stamps(self._home, self._own_folder)
        for path in self._opened - after.keys():
            if os.path.isfile(path) and not Path(path).is_relative_to(self._own_folder):
                after[path] = _stamp(os.stat(path))
        found = self._caches.marked(differences(self._before, after))
        self.warmed_caches = any(each.is_cache for each in found)
        return found


def stamps(top: str, skipped: str = "") -> Stamps:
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
