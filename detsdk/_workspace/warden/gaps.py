"""Completing or refusing the writes at which an overlay in a user namespace fails.

Such an overlay cannot rename an existing folder, or copy what belongs to another user or group.
A rename also fails between two overlays that cover parts of one file system.
"""

from __future__ import annotations

import errno
import os

from . import filters, libc
from .tracer import CWD, WRITING, Call, RefusalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .tracer import Handler

_NO_REPLACE = 1
_CONDITIONS = {"open": (1, WRITING, True), "openat": (2, WRITING, True)}
#: The positions of the paths that each call writes to.
_PATHS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("open", "creat", "mkdir", "unlink", "rmdir", "truncate", "chmod"), (0,)),
    **dict.fromkeys(("openat", "mkdirat", "unlinkat", "fchmodat", "utimensat", "symlink"), (1,)),
    **dict.fromkeys(("rename", "link"), (0, 1)),
    **dict.fromkeys(("renameat", "renameat2", "linkat"), (1, 3)),
    "symlinkat": (2,),
}
_SUSPECT = (errno.EXDEV, errno.EOVERFLOW, errno.EACCES, errno.EROFS, errno.EBUSY)


class Gaps:
    """The supervisor of a run in a user's overlay, which looks into each write that fails."""

    def __init__(self) -> None:
        self.handlers = {name: _handler(name) for name in _PATHS}

    def confine(self) -> None:
        """Make the writes stop for the tracer. The program's process calls it, once traced."""
        filters.stop_at({name: _CONDITIONS.get(name) for name in _PATHS}, is_only_guard=False)


def _handler(name: str) -> Handler:
    def on_call(call: Call) -> None:
        call.after = lambda result: (
            _look_into(call, name, -result) if -result in _SUSPECT else result
        )

    return on_call


def _look_into(call: Call, name: str, error: int) -> int:
    paths = [
        _path(call, at, name.endswith(("at", "at2")) and name != "creat") for at in _PATHS[name]
    ]
    if error == errno.EXDEV and name.startswith("rename"):
        is_plain = name != "renameat2" or not call.descriptor(4) & ~_NO_REPLACE
        if is_plain and len({os.stat(_nearest(os.path.dirname(p))).st_dev for p in paths}) == 1:
            return -_move_in_run(call.thread, *paths)
    elif error != errno.EXDEV:
        for path in paths:
            if error == errno.EOVERFLOW or _would_work(path, error):
                raise RefusalError(f"an overlay cannot keep a write to {os.fsdecode(path)} aside")
    return -error


def _path(call: Call, at: int, is_at: bool) -> bytes:
    path = call.text(at) if call[at] else b""
    if path.startswith(b"/"):
        return path
    return os.path.join(call.folder(call.descriptor(at - 1) if is_at else CWD), path)


def _nearest(path: bytes) -> bytes:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.path.realpath(path)


def _would_work(path: bytes, error: int) -> bool:
    """Whether the real files would have taken the write."""
    real = _nearest(path)
    if not os.access(real, os.W_OK) or real.startswith((b"/proc/", b"/sys/", b"/dev/pts/")):
        return False
    if error == errno.EBUSY:  # a socket or folder that is a mount point only in the run
        return os.path.lexists(path) and not os.path.ismount(real) and not real.startswith(b"/dev/")
    status = os.stat(real)
    return error == errno.EROFS or (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())


def _move_in_run(thread: int, source: bytes, target: bytes) -> int:
    """Rename by moving the files one at a time, and give the errno."""
    import shutil  # only now, since it is slow to import

    def move(old: bytes, new: bytes) -> None:
        try:
            os.rename(old, new)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            is_folder = os.path.isdir(old) and not os.path.islink(old)
            if os.path.lexists(new):
                (os.rmdir if is_folder else os.unlink)(new)
            if not is_folder:
                shutil.copy2(old, new, follow_symlinks=False)
                os.unlink(old)
                return
            os.mkdir(new)
            for name in os.listdir(old):
                move(os.path.join(old, name), os.path.join(new, name))
            shutil.copystat(old, new)
            os.rmdir(old)

    if not (helper := os.fork()):
        status = 255
        try:  # inside the run's root, no path leads to a real file
            root = os.open(b"/proc/%d/root" % thread, os.O_RDONLY)
            libc.call("setns", os.open(b"/proc/%d/ns/user" % thread, os.O_RDONLY), 0)
            os.fchdir(root)
            os.chroot(".")
            move(source.rstrip(b"/"), target.rstrip(b"/"))
            status = 0
        except OSError as error:
            status = error.errno or status
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(helper, 0)[1])
    if status not in (0, errno.ENOENT, errno.ENOTEMPTY, errno.ENOTDIR, errno.EISDIR):
        raise RefusalError(f"an overlay cannot rename {os.fsdecode(source)}")
    return status
