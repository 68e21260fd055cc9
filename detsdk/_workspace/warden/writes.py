"""Changing a traced run's view. Real files are only ever read here."""

from __future__ import annotations

import errno
import os
import stat
from stat import S_ISDIR, S_ISLNK, S_ISREG

from .tracer import RefusalError
from .view import Entry, Merged, View, failure, is_within, mode_of

_CHUNK = 1 << 30


class Writes:
    """The changes that a run can make to its view. Each `for_` method returns where to write."""

    def __init__(self, view: View, log: bytes) -> None:
        self._view = view
        #: Tells `verify` of each real path that is hidden (-) or back in its place (+).
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        #: Takes the mode or time meant for a real device, pipe or socket, which must stay in use.
        self._stand_in = log + b".stand-in"
        os.close(os.open(self._stand_in, os.O_CREAT))

    def for_new(self, entry: Entry) -> bytes:
        """Where the kernel can make what is not there yet."""
        if entry.mode:
            raise failure(errno.EEXIST)
        if entry.is_real:
            return entry.path
        self._view.touch(entry.path)
        return self.for_entries(entry.parent) + b"/" + entry.name

    def for_entries(self, folder: Entry) -> bytes:
        """Where a folder's entries can be added or removed."""
        if folder.is_real:
            return folder.stored
        if folder.lower is not None and not (folder.merged and folder.merged.has_new_mode):
            _check_writable(folder.stored)
        upper = self._copy(folder)
        self._view.touch(folder.path)
        if merged := self._view.merged.get(folder.path):
            merged.has_new_time = True
        return upper

    def for_contents(self, entry: Entry, *, truncates: bool = False) -> bytes:
        if entry.is_real or entry.upper or stat.S_ISCHR(entry.mode):
            return entry.stored
        if S_ISDIR(entry.mode) or S_ISLNK(entry.mode) or stat.S_ISSOCK(entry.mode):
            return entry.stored  # which the kernel will not open for writing
        _check_writable(entry.stored)
        if not S_ISREG(entry.mode):
            raise RefusalError(f"it would write to the pipe or disk {os.fsdecode(entry.path)}")
        return self._copy(entry, with_contents=not truncates)

    def for_attributes(self, entry: Entry) -> bytes:
        stored = entry.stored
        if entry.is_real:
            return stored
        is_owner = os.geteuid() in (0, os.lstat(stored).st_uid)
        if not is_owner and not os.access(stored, os.W_OK):
            raise failure(errno.EPERM)
        if not (entry.upper or S_ISREG(entry.mode) or S_ISDIR(entry.mode) or S_ISLNK(entry.mode)):
            return self._stand_in
        upper = self._copy(entry)
        self._view.touch(entry.path)
        if (merged := self._view.merged.get(entry.path)) and not merged.has_new_mode:
            os.chmod(upper, stat.S_IMODE(os.stat(stored).st_mode) | stat.S_IRWXU)
            merged.has_new_time = merged.has_new_mode = True
        return upper

    def for_link(self, entry: Entry) -> bytes:
        if S_ISDIR(entry.mode):
            raise failure(errno.EPERM)
        return entry.stored if entry.is_real else self._copy(entry)

    def remove(self, entry: Entry, *, as_folder: bool) -> None:
        if entry.is_real or not entry.mode:
            (os.rmdir if as_folder else os.unlink)(entry.stored)
        else:
            self._check_replaceable(entry, by_folder=as_folder)
            self.for_entries(entry.parent)
            if entry.upper:
                (os.rmdir if as_folder else os.unlink)(entry.upper)
            self._hide(entry)
            self._drop(entry.path)
        if not S_ISREG(entry.mode):
            self._view.forget()

    def rename(self, source: Entry, target: Entry) -> None:
        stored = source.stored
        if source.is_real != target.is_real:
            raise failure(errno.EXDEV)
        if source.is_real:
            os.rename(stored, target.path)
        elif source.path != target.path:
            if is_within(target.path, source.path):
                raise failure(errno.EINVAL)
            if is_within(source.path, target.path):
                raise failure(errno.ENOTEMPTY)
            if target.mode:
                self._check_replaceable(target, by_folder=S_ISDIR(source.mode))
            self.for_entries(source.parent)
            new = self.for_entries(target.parent) + b"/" + target.name
            os.rename(self._copy(source), new)
            self._hide(source)
            self._hide(target)
            if S_ISDIR(source.mode):
                self._move_folders(source.path, target.path)
        if not S_ISREG(source.mode) or S_ISLNK(target.mode):
            self._view.forget()

    def _check_replaceable(self, entry: Entry, *, by_folder: bool) -> None:
        if by_folder != S_ISDIR(entry.mode):
            raise failure(errno.ENOTDIR if by_folder else errno.EISDIR)
        if by_folder and entry.lower is not None:
            hidden = entry.merged.hidden if entry.merged else ()
            with os.scandir(entry.stored) as inner:
                if any(each.name not in hidden for each in inner):
                    raise failure(errno.ENOTEMPTY)

    def _hide(self, entry: Entry) -> None:
        self._view.touch(entry.path)
        merged = self._view.merged.get(entry.parent.path)
        if merged and mode_of(lower := merged.lower + b"/" + entry.name):
            merged.hidden.add(entry.name)
            self._note(b"-" + lower)

    def _note(self, record: bytes) -> None:
        try:
            os.write(self._log, record + b"\0")
        except OSError as error:
            raise RefusalError(f"a deletion could not be noted ({error.strerror})") from error

    def _drop(self, path: bytes) -> None:
        if merged := self._view.merged.pop(path, None):
            self._view.moved.pop(merged.lower, None)

    def _move_folders(self, old: bytes, new: bytes) -> None:
        self._drop(new)
        for path in [each for each in self._view.merged if is_within(each, old)]:
            now = new + path[len(old) :]
            merged = self._view.merged[now] = self._view.merged.pop(path)
            self._view.moved[merged.lower] = now
            if merged.lower == now:
                self._note(b"+" + now)

    def _copy(self, entry: Entry, *, with_contents: bool = True) -> bytes:
        """Give a real file, link or folder its likeness in the stage."""
        if entry.upper:
            return entry.upper
        upper = self._view.upper(entry.path)
        if entry.path in self._view.merged:  # since the entry was found
            return upper
        self._copy(entry.parent)
        try:
            _duplicate(entry.stored, upper, with_contents=with_contents)
        except OSError as error:
            name = os.fsdecode(entry.path)
            raise RefusalError(f"{name} could not be copied aside ({error.strerror})") from error
        if S_ISDIR(entry.mode):
            self._view.merged[entry.path] = Merged(entry.stored)
            self._view.forget()
        else:
            self._view.touch(entry.path)
        return upper


def _check_writable(real: bytes) -> None:
    if not os.access(real, os.W_OK):
        raise failure(errno.EROFS if os.statvfs(real).f_flag & os.ST_RDONLY else errno.EACCES)


def _duplicate(real: bytes, copy: bytes, *, with_contents: bool) -> None:
    status = os.lstat(real)
    mode = status.st_mode
    if S_ISLNK(mode):
        os.symlink(os.readlink(real), copy)
    elif S_ISDIR(mode):
        os.mkdir(copy)
        mode |= stat.S_IRWXU
    elif S_ISREG(mode):
        with open(copy, "xb", buffering=0) as target:
            if with_contents:
                with open(real, "rb", buffering=0) as source:
                    _copy_contents(source.fileno(), target.fileno())
    else:
        os.mknod(copy, stat.S_IFMT(mode), status.st_rdev)
    try:
        os.lchown(copy, status.st_uid, status.st_gid)
    except OSError:  # the copy stays the user's
        mode |= stat.S_IRUSR
    if not S_ISLNK(mode):
        os.chmod(copy, stat.S_IMODE(mode))
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


def _copy_contents(source: int, target: int) -> None:
    try:
        while os.copy_file_range(source, target, _CHUNK):  # shares blocks where it can
            pass
    except (OSError, AttributeError):  # another file system, or a Python built without it
        while os.sendfile(target, source, None, _CHUNK):
            pass
