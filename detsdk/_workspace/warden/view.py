"""The tree of files that a traced run sees: its stage, above the real files.

A path is as the run knows it. `lower` names a real file, and `upper` one in the stage.
"""

from __future__ import annotations

import errno
import os
from stat import S_ISDIR, S_ISLNK

_MOST_LINKS = 40
_LISTED_BYTES_PER_LOOKUP = 2048  # a lookup takes as long as listing this much of a folder
#: The kernel's own objects, which are no files to protect.
KERNEL = [b"/proc", b"/sys", b"/dev/pts", b"/dev/mqueue", b"/dev/hugepages"]


def failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def is_within(path: bytes, folder: bytes) -> bool:
    return path == folder or path.startswith(folder + b"/")


def mode_of(path: bytes) -> int:
    """Return the mode of a path, or 0 if nothing is there."""
    try:
        return os.lstat(path).st_mode
    except FileNotFoundError:
        return 0


class Merged:
    """A real folder that the stage adds to. Programs open the real one, so it keeps its inode."""

    def __init__(self, lower: bytes) -> None:
        self.lower = lower
        self.hidden: set[bytes] = set()
        #: Whether the time, and the mode, of the folder in the stage are the ones that count.
        self.has_new_time = self.has_new_mode = False


class Entry:
    """What a path leads to, which may be a free name in a folder. The root's path is empty."""

    __slots__ = ("is_direct", "is_real", "lower", "merged", "mode", "parent", "path", "upper")

    def __init__(self, path: bytes, parent: Entry | None) -> None:
        self.path, self.parent = path, parent or self
        self.lower: bytes | None = None
        self.upper: bytes | None = None
        self.merged: Merged | None = None
        self.mode = 0
        #: Whether the kernel would get here unaided, from the path that the program gave.
        self.is_direct: bool = parent.is_direct if parent else True
        #: Whether writes here go to the real file.
        self.is_real: bool = parent.is_real if parent else False

    @property
    def name(self) -> bytes:
        return self.path.rpartition(b"/")[2]

    @property
    def stored(self) -> bytes:
        if not self.mode:
            raise failure(errno.ENOENT)
        return (self.upper if self.lower is None else self.lower) or b"/"


class View:
    """The files that a run sees, and the way from its paths to where they are stored."""

    def __init__(self, uppers: dict[bytes, bytes], passed: list[bytes]) -> None:
        """Start with no changes. `uppers` has the stage's folder for each covered path."""
        self._uppers = sorted(uppers.items(), reverse=True)
        self._stores = tuple(uppers.values())
        self._passed = {*KERNEL, *passed}
        self.merged = {path: Merged(path) for path in uppers}
        #: The path of each real folder that was renamed.
        self.moved: dict[bytes, bytes] = {}
        self._folders: dict[bytes, Entry] = {}
        #: By folder, the names that the run has changed, and the links once it has been scanned.
        self._special: dict[bytes, set[bytes]] = {}
        #: By folder, the lookups that are left until a scan has paid for itself.
        self._until_scan: dict[bytes, int] = {}

    def forget(self) -> None:
        """Drop the resolved folders, since a folder or a link has changed."""
        self._folders.clear()

    def touch(self, path: bytes) -> None:
        """Note that a path needs a close look from now on."""
        folder, _, name = path.rpartition(b"/")
        self._special.setdefault(folder, set()).add(name)

    def is_untouched(self, path: bytes) -> bool:
        """Whether the kernel can be left to find a path. Most are, so this makes no system call."""
        head, _, name = path.rpartition(b"/")
        folder = self._folders.get(head)
        if folder is None or not folder.is_direct or folder.is_real:
            return False
        if self._until_scan.get(folder.path, 1) and not self._scan_if_due(folder):
            return False
        return name not in self._special[folder.path]

    def _scan_if_due(self, folder: Entry) -> bool:
        left = self._until_scan.get(folder.path)
        if left is None:
            left = 3 + os.stat(folder.stored).st_size // _LISTED_BYTES_PER_LOOKUP
        if left > 1:
            self._until_scan[folder.path] = left - 1
            return False
        try:
            names = {each.name for each in os.scandir(folder.stored) if each.is_symlink()}
        except OSError:  # it may be entered but not listed
            del self._until_scan[folder.path]
            return False
        for name in os.listdir(folder.upper) if folder.upper else ():
            if folder.path + b"/" + name not in self.merged:
                names.add(name)
        names.update((b"", b".", b".."), folder.merged.hidden if folder.merged else ())
        self._special.setdefault(folder.path, set()).update(names)
        self._until_scan[folder.path] = 0
        return True

    def upper(self, path: bytes) -> bytes:
        top, upper = next(each for each in self._uppers if is_within(path, each[0]))
        return upper + path[len(top) :]

    def known_as(self, stored: bytes) -> bytes:
        """The run's path for one that the kernel gives."""
        if stored.startswith(self._stores):
            return self._from_stage(stored)
        folder = stored if self.moved else b""
        while folder and folder not in self.moved:
            folder = folder.rpartition(b"/")[0]
        return self.moved[folder] + stored[len(folder) :] if folder else stored

    def _from_stage(self, stored: bytes) -> bytes:
        for top, upper in self._uppers:
            if is_within(stored, upper):
                return top + stored[len(upper) :] or b"/"
        return stored

    def find(self, path: bytes, thread: int = 0, *, follows: bool = False) -> Entry:
        """Resolve an absolute path as the kernel would in this view. `thread` is /proc/self."""
        head, _, name = path.rpartition(b"/")
        folder = self._folders.get(head)
        if folder is None or name in (b"", b".", b".."):
            return self._walk(path, thread, follows=follows)
        entry = self._child(folder, name)
        if follows and S_ISLNK(entry.mode):
            return self._walk(path, thread, follows=True)
        return entry

    def _walk(self, path: bytes, thread: int, *, follows: bool) -> Entry:
        own = self._from_stage(path)  # /proc/self/maps gives such paths away
        entry, links, is_direct, is_lasting = self._root(), 0, own == path, True
        names: list[bytes | None] = [*reversed(own.split(b"/"))]
        names.insert(1, None)  # marks where the path's own folder is reached
        while names:
            name = names.pop()
            if not S_ISDIR(entry.mode):
                raise failure(errno.ENOTDIR if entry.mode else errno.ENOENT)
            if name is None:
                if is_lasting:
                    entry.is_direct = is_direct
                    self._folders[path.rpartition(b"/")[0]] = entry
            elif name == b"..":
                entry = entry.parent
            elif name not in (b"", b"."):
                entry = self._step(entry, name, thread, follows=follows or bool(names))
                is_direct = is_direct and entry.lower == entry.path
                is_lasting = is_lasting and entry.path != b"/proc"
                if S_ISLNK(entry.mode) and (follows or names) and (target := self._target(entry)):
                    if (links := links + 1) > _MOST_LINKS:
                        raise failure(errno.ELOOP)
                    names += reversed(target.split(b"/"))
                    is_direct = is_direct and (is_lasting or target == os.readlink(entry.stored))
                    entry = self._root() if target.startswith(b"/") else entry.parent
        entry.is_direct = is_direct
        return entry

    def _step(self, folder: Entry, name: bytes, thread: int, *, follows: bool) -> Entry:
        if follows and folder.path == b"/proc" and name in (b"self", b"thread-self"):
            name = b"%d" % thread
        return self._child(folder, name)

    def _target(self, link: Entry) -> bytes | None:
        """Return where a link leads, or None for one in /proc to what has no path (a pipe)."""
        target = os.readlink(link.stored)
        if not link.path.startswith(b"/proc/") or link.parent.path == b"/proc":
            return target
        if target.startswith(b"/") and not target.endswith(b" (deleted)"):
            return self.known_as(target)
        return None

    def _root(self) -> Entry:
        root = Entry(b"", None)
        root.lower, root.upper, root.merged = b"", self.upper(b""), self.merged[b""]
        root.mode = 0o40000
        return root

    def _child(self, folder: Entry, name: bytes) -> Entry:
        entry = Entry(path := folder.path + b"/" + name, folder)
        if path in self._passed:
            entry.is_real, entry.lower, entry.mode = True, path, mode_of(path)
        elif merged := self.merged.get(path):
            entry.lower, entry.upper, entry.merged = merged.lower, self.upper(path), merged
            entry.mode = 0o40000
        elif folder.upper and (mode := mode_of(upper := folder.upper + b"/" + name)):
            entry.upper, entry.mode = upper, mode
        elif folder.lower is not None and not (folder.merged and name in folder.merged.hidden):
            entry.lower = folder.lower + b"/" + name
            entry.mode = mode_of(entry.lower)
        if entry.lower != path:
            entry.is_direct = False
        return entry
