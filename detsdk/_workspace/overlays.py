"""Keeping writes aside with overlayfs, in a mount namespace of the run's own."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from detsdk._workspace.interface import Workspace
from detsdk._workspace.processes import UnavailableError
from detsdk._workspace.staging import SHARED_MEMORY, Stage, StagedWorkspace, is_whiteout, is_within
from detsdk._workspace.traced import TracedWorkspace

#: These hold the kernel's objects, not files.
_KERNEL = ("/proc", "/sys", "/dev")
_KERNEL_TYPES = {"nsfs", "proc", "sysfs", "devpts", "mqueue", "hugetlbfs", "rpc_pipefs", "cgroup2"}
#: No program's results go here, so what overlayfs cannot cover may be read-only.
_SYSTEM = ("/etc", "/run", "/boot", "/efi", "/usr", "/var/lib")


class OverlayWorkspace(StagedWorkspace):
    """A workspace in which the kernel sends a run's writes to its stage."""

    protection = "overlay"
    description = "Each run's writes were kept aside in an overlay, and no file was changed."

    def __init__(self, folder: Path, *, as_user: bool) -> None:
        super().__init__(folder)
        self._as_user = as_user

    def fall_back(self) -> Workspace | None:
        traced = TracedWorkspace(Path(self.folder))
        try:
            traced.try_out()
        except (UnavailableError, OSError):  # so the refusal stands
            return None
        traced.caches = self.caches
        return traced

    def plan(self, stage: Stage, records: str) -> dict[str, Any]:
        if self._as_user and os.access(os.curdir, os.W_OK):
            _check_owner()
        steps = _Planner(stage, as_user=self._as_user).steps()
        steps += [("socket", path) for path in _sockets() if not is_within(path, self.folder)]
        # Of verify's own folders, the run sees only the way to its records.
        os.makedirs((mask := f"{stage.folder}/mask") + records.removeprefix(self.folder))
        steps += [("bind", self.folder, mask), ("bind", records)]
        if stage.memory:
            _hide(stage, stage.memory)
        if self._as_user:
            _prepare_usual_folders(stage)
        self.caches.lend(stage.prepare)
        for real, copy in stage.prepared.items():
            _imitate(real, copy)
        os.mkdir(root := f"{stage.folder}/root")
        return {"overlays": steps, "root": root, "as_user": self._as_user}

    def hidden(self, stage: Stage, entries: Mapping[str, os.DirEntry[str]]) -> Iterable[str]:
        for path, entry in entries.items():
            is_folder = entry.is_dir(follow_symlinks=False)
            if self._is_replaced(path, entry.path) if is_folder else is_whiteout(entry):
                yield path

    def _is_replaced(self, path: str, stored: str) -> bool:
        """Whether a folder of the stage hides the real one, instead of adding to it."""
        prefix = "user.overlay." if self._as_user else "trusted.overlay."
        marks = os.listxattr(stored)
        if prefix + "redirect" in marks:
            origin = os.fsdecode(os.getxattr(stored, prefix + "redirect"))
            return origin not in (path, os.path.basename(path))
        return prefix + "opaque" in marks


def _imitate(real: str, copy: str) -> None:
    """Make a folder of the stage that looks like the real one, if there is one."""
    os.makedirs(copy, exist_ok=True)
    if not os.path.isdir(real):
        return
    status = os.stat(real)
    try:
        os.chown(copy, status.st_uid, status.st_gid)
        mode = stat.S_IMODE(status.st_mode)
    except OSError:  # so the user owns the copy, and must get no more rights by that
        mode = status.st_mode & 0o7077 | (0o700 if os.access(real, os.W_OK) else 0o500)
    os.chmod(copy, mode)
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


def _hide(stage: Stage, path: str) -> None:
    parent, name = os.path.split(path)
    try:
        os.mknod(os.path.join(stage.prepare(parent), name), stat.S_IFCHR, 0)
    except PermissionError as error:
        raise UnavailableError(f"whiteouts cannot be made: {error}") from error


def _check_owner() -> None:
    status = os.stat(os.curdir)
    if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
        raise UnavailableError("the working folder belongs to another user or group")


def _prepare_usual_folders(stage: Stage) -> None:
    """Copy up the usual folders, as overlayfs in a user namespace cannot if others own them."""
    temporary = tempfile.gettempdir(), "/var/tmp", os.path.dirname(os.path.dirname(stage.folder))
    for each in os.getcwd(), os.path.expanduser("~"), *temporary:
        if os.access(each, os.W_OK):
            stage.prepare(os.path.realpath(each))


class _Planner:
    """Finds the mounts that give a run the same tree of files, with no real one writable."""

    def __init__(self, stage: Stage, *, as_user: bool) -> None:
        self._stage, self._as_user = stage, as_user
        self._mounts = _mounts()
        self._parents = {str(each) for path in self._mounts for each in Path(path).parents}
        self._steps: list[tuple[str, ...]] = []

    def steps(self) -> list[tuple[str, ...]]:
        for path, kind in sorted({"/": "", **self._mounts}.items()):
            in_kernel = any(is_within(path, each) for each in _KERNEL)
            if (in_kernel and path not in _KERNEL) and not is_within(path, SHARED_MEMORY):
                continue
            if path == "/dev":  # devices stay writable
                self._steps.append(("read-only", path))
            elif path in _KERNEL or kind in _KERNEL_TYPES:
                self._steps += [("bind", path)] if os.path.exists(path) else []
            elif kind == "autofs":
                self._accept_gap(path)
            elif os.path.exists(path):
                self._cover(path)
        if SHARED_MEMORY not in self._mounts and self._stage.memory:
            self._cover(SHARED_MEMORY)
        return self._steps

    def _cover(self, path: str) -> None:
        if path != "/" and os.statvfs(path).f_flag & os.ST_RDONLY:
            self._steps.append(("bind", path))
        elif not os.path.isdir(path):
            if os.path.isfile(path) and os.access(path, os.W_OK):
                self._accept_gap(path)
            self._steps.append(("read-only", path))
        elif self._as_user and path in self._parents:
            self._cover_in_parts(path)
        elif os.access(path, os.X_OK):
            self._overlay(path, path)

    def _overlay(self, path: str, lower: str) -> None:
        upper = self._stage.cover(path)
        os.mkdir(work := f"{upper}-work")
        self._steps.append(("overlay", path, lower, upper, work))

    def _cover_in_parts(self, path: str) -> None:
        """Cover a folder entry by entry: a user namespace may not overlay one with mounts below."""
        os.mkdir(frame := f"{self._stage.folder}/frame-{len(self._steps)}")
        self._overlay(path, frame)
        if not os.access(path, os.R_OK) and os.access(path, os.X_OK):
            raise UnavailableError(f"{path} cannot be listed")
        for entry in list(os.scandir(path)) if os.access(path, os.R_OK) else ():
            part = os.path.join(frame, entry.name)
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), part)
                continue
            if entry.is_dir():
                _imitate(entry.path, part)
            else:
                Path(part).touch()
            if entry.path not in self._mounts and os.path.exists(entry.path):
                self._cover(entry.path)

    def _accept_gap(self, path: str) -> None:
        if not any(is_within(path, each) for each in _SYSTEM):
            raise UnavailableError(f"no overlay can cover {path}")


def _mounts() -> dict[str, str]:
    """The type of file system at each mount point."""
    found = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        path = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), fields[4])
        found[os.fsdecode(path)] = fields[fields.index(b"-") + 1].decode()
    return found


def _special_files(folder: str, depth: int) -> Iterator[str]:
    with contextlib.suppress(OSError):  # it is missing, or out of the user's reach
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                yield from _special_files(entry.path, depth - 1) if depth > 1 else ()
            elif not entry.is_file():
                yield entry.path


def _sockets() -> Iterator[str]:
    """Servers' Unix sockets, which cannot be reached through an overlay."""
    names = set()
    with contextlib.suppress(FileNotFoundError):  # a kernel without them
        lines = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines())
        names = {os.fsdecode(fields[7]) for fields in lines if len(fields) > 7}
    names.update(_special_files("/run", depth=2))  # another container's are not in that list
    for path in {os.path.realpath(name) for name in names if not name.startswith("@")}:
        with contextlib.suppress(OSError):  # it is gone, or out of the user's reach
            if stat.S_ISSOCK(os.stat(path).st_mode):
                yield path
