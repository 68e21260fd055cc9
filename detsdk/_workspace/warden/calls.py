"""What each system call that names a file does in a traced run's view."""

from __future__ import annotations

import errno
import os
import struct
from stat import S_IMODE, S_ISDIR, S_ISREG

from . import machine
from .listings import Listings
from .tracer import CWD, WRITING, Call, RefusalError
from .view import Entry, Merged, View, failure
from .writes import Writes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .filters import Condition
    from .tracer import Handler

_NO_FOLLOW, _FOLDER, _FOLLOW, _EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
_NO_REPLACE, _WATCH_LINK = 1, 0x2000000
_UNIX, _SOCKET_PATH_MAX, _MOST_SCRIPTS = struct.pack("H", 1), 108, 4

#: fstat comes as one of the first two, and send as the third. Neither names a file.
CONDITIONS: dict[str, Condition] = {
    "newfstatat": (3, _EMPTY_PATH, False),
    "statx": (2, _EMPTY_PATH, False),
    "sendto": (5, 0xFFFFFFFF, True),
}


class Calls:
    """The handlers of the system calls that name a file.

    `at` is the position of a call's path. With `is_at`, a folder's descriptor comes before it.
    """

    def __init__(self, view: View, writes: Writes) -> None:
        self._view, self._writes = view, writes
        #: Descriptors of the stage's folders that hold sockets, by inode.
        self._socket_folders: dict[int, int] = {}
        #: The address that a program gave, for each that was bound instead.
        self._addresses: dict[bytes, bytes] = {}

    def handlers(self) -> dict[str, Handler]:
        listings, read, change = Listings(self._view), self._read, self._change
        stat, statx = machine.STAT_FIELDS, machine.STATX_FIELDS
        return {
            "newfstatat": lambda c: self._stat(c, 1, 2, stat, not c[3] & _NO_FOLLOW),
            "openat": lambda c: self._open(c, 1, c[2]),
            "statx": lambda c: self._stat(c, 1, 4, statx, not c[2] & _NO_FOLLOW),
            "stat": lambda c: self._stat(c, 0, 1, stat, True),
            "lstat": lambda c: self._stat(c, 0, 1, stat, False),
            "open": lambda c: self._open(c, 0, c[1]),
            "creat": lambda c: self._open(c, 0, os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
            "getdents64": lambda c: listings.read(c, is_old_format=False),
            "getdents": lambda c: listings.read(c, is_old_format=True),
            **dict.fromkeys(("access", "chdir", "statfs", "getxattr", "listxattr"), read),
            **dict.fromkeys(("lgetxattr", "llistxattr"), lambda c: read(c, follows=False)),
            "faccessat": lambda c: read(c, 1, True),
            "faccessat2": lambda c: read(c, 1, True, not c[3] & _NO_FOLLOW),
            "inotify_add_watch": self._watch,
            "readlink": lambda c: self._read_link(c, 0),
            "readlinkat": lambda c: self._read_link(c, 1),
            "getcwd": self._get_cwd,
            "execve": lambda c: self._execute(c, 0),
            "execveat": lambda c: self._execute(c, 1),
            **dict.fromkeys(("mkdir", "mknod"), lambda c: self._make(c, 0, False)),
            **dict.fromkeys(("mkdirat", "mknodat"), lambda c: self._make(c, 1, True)),
            "symlink": lambda c: self._make(c, 1, False),
            "symlinkat": lambda c: self._make(c, 2, True),
            "link": lambda c: self._link(c, 0, 1, 0),
            "linkat": lambda c: self._link(c, 1, 3, c[4]),
            "unlink": lambda c: self._remove(c, 0, False),
            "rmdir": lambda c: self._remove(c, 0, True),
            "unlinkat": lambda c: self._remove(c, 1, bool(c[2] & _FOLDER)),
            "rename": lambda c: self._rename(c, 0, 1, 0),
            "renameat": lambda c: self._rename(c, 1, 3, 0),
            "renameat2": lambda c: self._rename(c, 1, 3, c.descriptor(4)),
            "truncate": self._truncate,
            **dict.fromkeys(("chmod", "chown", "utime", "utimes"), change),
            **dict.fromkeys(("setxattr", "removexattr"), change),
            **dict.fromkeys(
                ("lchown", "lsetxattr", "lremovexattr"), lambda c: change(c, 0, _NO_FOLLOW)
            ),
            **dict.fromkeys(("fchmodat", "futimesat"), lambda c: change(c, 1)),
            **dict.fromkeys(("fchmodat2", "utimensat"), lambda c: change(c, 1, c[3])),
            "fchownat": lambda c: change(c, 1, c[4]),
            "fchmod": lambda c: self._change_open(c, lambda to: os.chmod(to, S_IMODE(c[1]))),
            "fchown": lambda c: self._change_open(
                c, lambda to: os.chown(to, c.descriptor(1), c.descriptor(2))
            ),
            "fsetxattr": lambda c: self._change_open(
                c, lambda to: os.setxattr(to, c.text(1), c.read(c[2], c[3]), c.descriptor(4))
            ),
            "fremovexattr": lambda c: self._change_open(
                c, lambda to: os.removexattr(to, c.text(1))
            ),
            "bind": lambda c: self._address(c, 1, binds=True),
            "connect": lambda c: self._address(c, 1, binds=False),
            "sendto": lambda c: self._address(c, 4, binds=False),
            **dict.fromkeys(("getsockname", "getpeername"), self._get_address),
            "chroot": _refuse_chroot,
        }

    def _find(self, call: Call, path: bytes, folder: int, follows: bool) -> Entry:
        if path[:1] == b"/":
            return self._view.find(path, call.thread, follows=follows)
        if not path:  # the descriptor itself, if the call's flags allow that
            return self._view.find(call.link(folder), call.thread, follows=True)
        start = self._view.known_as(stored := call.folder(folder))
        entry = self._view.find(start + b"/" + path, call.thread, follows=follows)
        if start != stored:
            entry.is_direct = False
        return entry

    def _named(self, call: Call, at: int, is_at: bool) -> Entry:
        """The entry that a call makes, removes or renames."""
        if not (path := call.text(at)):
            raise failure(errno.ENOENT)
        folder = call.descriptor(at - 1) if is_at else CWD
        return self._find(call, path.rstrip(b"/") or b"/", folder, False)

    def _redirect(
        self, call: Call, at: int, is_at: bool, follows: bool, *, is_quick: bool = True
    ) -> Entry | None:
        """Point a call that only reads at the right file. None if there was no need to look."""
        if not call[at] or not (path := call.text(at)):
            return None
        whole, folder = path, CWD
        if path[:1] != b"/":
            folder = call.descriptor(at - 1) if is_at else CWD
            whole = call.folder(folder) + b"/" + path
        if is_quick and self._view.is_untouched(whole):
            return None
        entry = self._find(call, path, folder, follows)
        if not entry.is_direct:
            call.replaced[at] = entry.stored
        return entry

    def _read(self, call: Call, at: int = 0, is_at: bool = False, follows: bool = True) -> None:
        self._redirect(call, at, is_at, follows)

    def _watch(self, call: Call) -> None:
        entry = self._redirect(call, 1, False, not call[2] & _WATCH_LINK, is_quick=False)
        if entry and S_ISDIR(entry.mode) and os.access(entry.stored, os.W_OK):
            call.replaced[1] = self._writes.for_entries(entry)  # where new files will appear

    def _stat(self, call: Call, at: int, into: int, fields: tuple[int, int], follows: bool) -> None:
        entry = self._redirect(call, at, at == 1, follows)
        if entry and entry.upper and (merged := entry.merged) and merged.has_new_time:
            upper = entry.upper  # Python's import looks for new modules only if the time changes
            call.after = lambda result: result or _amend(call, call[into], fields, merged, upper)

    def _open(self, call: Call, at: int, flags: int) -> None:
        if not flags & WRITING or flags & os.O_PATH:
            self._redirect(call, at, at == 1, not flags & os.O_NOFOLLOW)
            return
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        if not (path := call.text(at)):
            raise failure(errno.ENOENT)
        follows = not (is_exclusive or flags & os.O_NOFOLLOW)
        entry = self._find(call, path, call.descriptor(0) if at else CWD, follows)
        if entry.is_real and entry.is_direct:
            return
        if flags & os.O_TMPFILE == os.O_TMPFILE and S_ISDIR(entry.mode):
            call.replaced[at] = self._writes.for_entries(entry)
        elif is_exclusive or (flags & os.O_CREAT and not entry.mode):
            call.replaced[at] = self._writes.for_new(entry)
        else:
            stored = self._writes.for_contents(entry, truncates=bool(flags & os.O_TRUNC))
            call.replaced[at] = stored

    def _truncate(self, call: Call) -> None:
        entry = self._find(call, call.text(0), CWD, True)
        call.replaced[0] = self._writes.for_contents(entry, truncates=not call[1])

    def _read_link(self, call: Call, at: int) -> int | None:
        entry = self._redirect(call, at, at == 1, False)
        if not entry or not entry.path.startswith(b"/proc/") or entry.parent.path == b"/proc":
            return None
        stored = os.readlink(entry.stored)
        if (path := self._view.known_as(stored)) == stored:
            return None
        call.write(call[at + 1], path := path[: max(0, call.descriptor(at + 2))])
        return len(path)

    def _get_cwd(self, call: Call) -> int | None:
        stored = os.readlink(call.link(CWD))
        if (path := self._view.known_as(stored)) == stored or stored.endswith(b" (deleted)"):
            return None
        if len(path) >= call[1]:
            raise failure(errno.ERANGE)
        call.write(call[0], path + b"\0")
        return len(path) + 1

    def _execute(self, call: Call, at: int) -> None:
        """Redirect an exec, and a script's interpreter, which the kernel would not find here."""
        entry = self._redirect(call, at, at == 1, not (at and call[4] & _NO_FOLLOW), is_quick=False)
        words: list[bytes] = []
        is_direct = entry and entry.is_direct
        for _ in range(_MOST_SCRIPTS):
            if not entry or not (interpreter := _interpreter(entry)):
                break
            words = interpreter + (words or [call.text(at)])
            entry = self._find(call, interpreter[0], CWD, True)
            is_direct = is_direct and entry.is_direct
        if entry and words and not is_direct:
            call.replaced[at] = entry.stored
            call.replaced[at + 1] = [*words, *_pointers(call, call[at + 1])[1:], 0]

    def _make(self, call: Call, at: int, is_at: bool) -> None:
        call.replaced[at] = self._writes.for_new(self._named(call, at, is_at))

    def _link(self, call: Call, old: int, new: int, flags: int) -> None:
        path, folder = call.text(old), call.descriptor(0) if old else CWD
        if not path and not flags & _EMPTY_PATH:
            raise failure(errno.ENOENT)
        source = self._find(call, path, folder, bool(flags & _FOLLOW))
        if not source.mode:
            raise failure(errno.ENOENT)
        target = self._named(call, new, bool(old))
        if target.is_real and not source.is_real:
            raise failure(errno.EXDEV)
        call.replaced = {new: self._writes.for_new(target), old: self._writes.for_link(source)}
        if not path:
            call.replaced[4] = _FOLLOW

    def _remove(self, call: Call, at: int, as_folder: bool) -> int:
        if call.text(at).rstrip(b"/").rpartition(b"/")[2] in (b".", b".."):
            raise failure(errno.EINVAL if as_folder else errno.EISDIR)
        self._writes.remove(self._named(call, at, at == 1), as_folder=as_folder)
        return 0

    def _rename(self, call: Call, old: int, new: int, flags: int) -> int:
        if flags & ~_NO_REPLACE:  # as on NFS
            raise failure(errno.EINVAL)
        source, target = self._named(call, old, bool(old)), self._named(call, new, bool(old))
        if flags and source.mode and target.mode:
            raise failure(errno.EEXIST)
        self._writes.rename(source, target)
        return 0

    def _change(self, call: Call, at: int = 0, flags: int = 0) -> None:
        """Redirect a change of mode, owner, times or extended attributes."""
        is_descriptor = at and not call[at]
        path = b"" if is_descriptor else call.text(at)
        if not (path or is_descriptor or flags & _EMPTY_PATH):
            raise failure(errno.ENOENT)
        entry = self._find(call, path, call.descriptor(0) if at else CWD, not flags & _NO_FOLLOW)
        if path or not entry.is_real:
            call.replaced[at] = self._writes.for_attributes(entry)

    def _change_open(self, call: Call, change: Callable[[bytes], None]) -> int | None:
        """Change the staged copy of an open file. Without write access, it can be a real one."""
        entry = self._find(call, b"", call.descriptor(0), True)
        if entry.is_real:
            return None
        change(self._writes.for_attributes(entry))
        return 0

    def _address(self, call: Call, at: int, *, binds: bool) -> None:
        size = call.descriptor(at + 1)
        address = call.read(call[at], size) if call[at] and 2 < size <= 128 else b""
        if address[:2] != _UNIX or not (path := address[2:].partition(b"\0")[0]):
            return
        entry = self._find(call, path, CWD, not binds)
        if binds and entry.mode:
            raise failure(errno.EADDRINUSE)
        if entry.is_direct and (entry.is_real or not binds):
            return
        stored = self._shortened(self._writes.for_new(entry) if binds else entry.stored)
        if binds:
            self._addresses[stored] = path
        call.replaced = {at: _UNIX + stored, at + 1: len(_UNIX + stored)}

    def _shortened(self, stored: bytes) -> bytes:
        if len(stored) < _SOCKET_PATH_MAX:
            return stored
        folder, _, name = stored.rpartition(b"/")
        if (inode := os.stat(folder).st_ino) not in self._socket_folders:
            self._socket_folders[inode] = os.open(folder, os.O_PATH)
        return b"/proc/%d/fd/%d/%s" % (os.getpid(), self._socket_folders[inode], name)

    def _get_address(self, call: Call) -> None:
        if not self._addresses:
            return
        room = int.from_bytes(call.read(call[2], 4), "little")

        def restore(result: int) -> int:
            size = 0 if result else min(room, int.from_bytes(call.read(call[2], 4), "little"))
            given = call.read(call[1], size)
            if given[:2] == _UNIX and (path := self._addresses.get(given[2:].rstrip(b"\0"))):
                call.write(call[1], (_UNIX + path + b"\0").ljust(size, b"\0")[:room])
                call.write(call[2], struct.pack("I", len(path) + 3))
            return result

        call.after = restore


def _amend(call: Call, address: int, fields: tuple[int, int], merged: Merged, upper: bytes) -> int:
    status = os.stat(upper)
    if merged.has_new_mode:
        call.write(address + fields[0], struct.pack("H", status.st_mode))
    call.write(address + fields[1], struct.pack("=qI", *divmod(status.st_mtime_ns, 10**9)))
    return 0


def _interpreter(entry: Entry) -> list[bytes]:
    """The words of a script's first line."""
    if not S_ISREG(entry.mode) or not os.access(entry.stored, os.R_OK | os.X_OK):
        return []
    with open(entry.stored, "rb", buffering=0) as file:
        line = file.read(256).partition(b"\n")[0]
    return line[2:].strip(b" \t").split(None, 1) if line.startswith(b"#!") else []


def _pointers(call: Call, address: int) -> list[int]:
    found: list[int] = []
    while address and (each := int.from_bytes(call.read(address + 8 * len(found), 8), "little")):
        found.append(each)
    return found


def _refuse_chroot(_: Call) -> None:
    raise RefusalError("it called chroot, after which its paths cannot be followed")
