"""Seeing which files a process reads, at a cost that does not grow with their number."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from detsdk._python import thread_basics
from detsdk._python.modules import is_detsdk_file, is_user_file
from detsdk._random import lock_state
from detsdk._receipt.facts import ALL_FILES, UNKNOWN
from detsdk._receipt.facts.native_readers import NativeReaders, open_files
from detsdk._system import ranks

#: How many files of one suffix are named before their folder is summed up, and in a worker.
MOST_ALIKE, MOST_ALIKE_IN_WORKER = 16, 4
MOST_FILES, MOST_FOLDERS = 96, 16
_MOST_REMEMBERED = 1024
_SYSTEM = re.compile(r"/(proc|sys|etc|run|dev(?!/shm/)|lib\w*|usr/(local/)?(lib\w*|share|bin))/")
_NO_DATA = re.compile(
    r"(\.(py[cdi]|so(\.\d+)*|dylib|dll|lock|receipt)|\.nb[ic])$"
    r"|[/\\](__pycache__|\.git|\.ipython|\.?jupyter|\.?matplotlib|\.triton|\.nv|\.pytest_cache"
    r"|torchinductor_[^/\\]*|[^/\\]*\.(egg|dist)-info)[/\\]|__autograph_generated_file"
)
_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL

#: An audit hook cannot be removed, so all sessions share one.
_active: list[Reads] = []


@functools.cache
def _listen() -> None:
    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and _active:
            caller = sys._getframe().f_back
            if not (caller and is_detsdk_file(caller.f_code.co_filename)):
                _active[-1].on_open(args[0], is_written=bool(args[2] & _WRITING))

    sys.addaudithook(hook)


class Read(NamedTuple):
    """A file that was read, or a folder that stands for all its files of one suffix."""

    path: str
    #: None for a file.
    suffix: str | None = None

    def covers(self, path: str) -> bool:
        """Whether this is a folder that sums up that file."""
        return path.startswith(self.path + os.sep) and self.suffix == _suffix_of(path)


class _Thread(thread_basics.local):
    is_unwatched = False


class Reads:
    """The files that this process has read, apart from its libraries' and what it has written."""

    def __init__(self, receipt: str, on_read: Callable[[], object]) -> None:
        self._on_read, self._thread = on_read, _Thread()
        #: The working directory at the start, which a program can change.
        self.home = os.path.dirname(receipt)
        with contextlib.suppress(FileNotFoundError):  # it has been deleted
            self.home = os.getcwd()
        #: Those that have no fact yet.
        self.waiting: collections.deque[Read] = collections.deque()
        #: The program's Python files that were opened, as one that `runpy` runs is.
        self.sources: set[str] = set()
        self._began, self._written = time.time_ns(), {receipt}
        self._files: set[str] = set()
        self._folders: list[Read] = []
        self._inherited: list[Read] = []
        #: By suffix: the files that have been named since a folder was last summed up.
        self._alike: dict[str, list[str]] = {}
        self._names: dict[str, Read] = {}
        self._readers = NativeReaders(self.on_open).hooks
        prefixes = {sys.prefix, sys.base_prefix}
        parts = ("bin", "lib", "lib64", "share", "include", "etc", "ssl")
        self._installed = tuple(os.path.join(a, b, "") for a in prefixes for b in parts)

    def start(self) -> None:
        """Watch until `stop`."""
        _listen()
        _active[:] = [self]
        self._readers.start()

    def stop(self) -> None:
        """Watch no more."""
        _active[:] = [each for each in _active if each is not self]
        self._readers.stop()

    def after_fork(self) -> None:
        """Count a child's files anew, so that its parent's do not fill its share."""
        self._alike = {}
        self._inherited += self.waiting
        self.waiting.clear()

    def inherit(self) -> None:
        """Take on what the parent had read before the fork, as a child that trains does."""
        self.waiting += self._inherited
        self._inherited = []

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        """A block in which this thread's reads are not the program's."""
        before, self._thread.is_unwatched = self._thread.is_unwatched, True
        try:
            yield
        finally:
            self._thread.is_unwatched = before

    def look_at_open_files(self) -> None:
        """Add the files that native code has open or mapped just now."""
        for path in open_files():
            self._take(path)

    def on_open(self, path: object, *, is_written: bool = False) -> None:
        """Take a file that is being opened. The program's own call reports a bad path."""
        if self._thread.is_unwatched or not isinstance(path, (str, bytes, os.PathLike)):
            return
        try:
            full = os.path.abspath(os.fsdecode(path))
            if not is_written:
                self._take(full)
            elif len(self._written) < _MOST_REMEMBERED:
                self._written.add(full)
        except (OSError, ValueError, TypeError):
            return
        if self.waiting:
            self._on_read()

    def _take(self, path: str) -> None:
        if path in self._files or any(each.covers(path) for each in self._folders):
            return
        if not self.is_input(path):
            return
        suffix = _suffix_of(path)
        if suffix == ".py":
            if len(self.sources) < _MOST_REMEMBERED:
                self.sources.add(path)
            return
        alike = self._alike.setdefault(suffix, [])
        most = MOST_ALIKE_IN_WORKER if ranks.is_worker() else MOST_ALIKE
        if len(alike) < most and len(self._files) < MOST_FILES:
            alike.append(path)
            self._files.add(path)
            self.waiting.append(Read(path))
        elif len(self._folders) < MOST_FOLDERS:
            self._folders.append(folder := Read(self._folder_for(path, alike), suffix))
            alike[:] = [each for each in alike if not folder.covers(each)]
            self.waiting.append(folder)
        else:
            lock_state.note_fact(UNKNOWN, "file", "too many folders")

    def _folder_for(self, path: str, alike: list[str]) -> str:
        """The file's folder, or one above if the files come from many, as from one for a class."""
        own = os.path.dirname(path)
        summed = [each.path + os.sep for each in self._folders if each.suffix == _suffix_of(path)]
        folder = own
        for _ in range(4):
            inside = os.path.join(folder, "")
            if os.path.join(self.home, "").startswith(inside):  # the whole project, or more
                break
            has_most = 2 * sum(each.startswith(inside) for each in alike) > len(alike)
            siblings = os.path.join(os.path.dirname(folder), "")
            is_one_of_many = sum(each.startswith(siblings) for each in summed) > 1
            if has_most and not is_one_of_many:
                return folder
            if has_most:
                own = folder
            folder = os.path.dirname(folder)
        return own

    def is_input(self, path: str) -> bool:
        """Whether a path is a plain file that is neither a library's nor this run's own work."""
        if path in self._written or not is_user_file(path) or _NO_DATA.search(path):
            return False
        is_at_home = path.startswith(self.home + os.sep)
        if path.startswith(self._installed) or (_SYSTEM.match(path) and not is_at_home):
            return False
        try:
            status = os.stat(path)
        except OSError:
            return False
        is_new = self._began < min(status.st_mtime_ns, status.st_ctime_ns) <= time.time_ns()
        return stat.S_ISREG(status.st_mode) and not is_new

    def name_of(self, read: Read) -> str:
        """The name of its fact. Paths that differ only in what is hidden get a number."""
        name = shown_path(read.path, self.home)
        name = first = name if read.suffix is None else f"{name}{ALL_FILES}{read.suffix}"
        count = 1
        while self._names.setdefault(name, read) != read:
            name = f"{first} ({(count := count + 1)})"
        return name


def _suffix_of(path: str) -> str:
    """Shards, as in data.00001 or data.tfrecord-00001-of-00100, have none."""
    suffix = os.path.splitext(path)[1]
    return suffix if re.fullmatch(r"\.[A-Za-z][A-Za-z\d]{0,9}", suffix) else ""


def shown_path(path: str, home: str) -> str:
    """A path as facts give it: from the working directory or the user's, and without secrets."""
    from detsdk._receipt.facts.secrecy import without_secrets

    for start, short in (home, ""), (os.path.expanduser("~"), "~/"):
        if (path + os.sep).startswith(start + os.sep):
            path = short + path[len(start) + 1 :] or "."
            break
    return "/".join(map(without_secrets, path.split(os.sep)))
