"""Noticing a change to a file that was there before `verify` started, ahead of the change."""

from __future__ import annotations

import functools
import os
import stat
from collections.abc import Iterator
from typing import Any

from xxhash import xxh3_128_hexdigest

from detsdk._libraries.watchers.writers import Action
from detsdk._verify.watch.plan import Plan

#: In the common folder: the working directory's files, with a NUL between them.
LIST = "old-files"
_CHANGING = os.O_WRONLY | os.O_RDWR
#: These give a file a new change time, so its age has to be noted first.
_TOUCHING = ("os.chmod", "os.chown", "os.utime", "os.link", "os.setxattr", "os.removexattr")
_SYSTEM = ("/dev/", "/proc/", "/sys/")
_CACHES = ("__pycache__", "torchinductor_", "torchelastic_", "__autograph_generated_file")

Change = tuple[str, str]  # an Action or "touch", and a path


def changes_in(event: str, args: tuple[Any, ...]) -> Iterator[Change]:
    """What one of Python's audit events is about to do."""
    if event == "open" and not isinstance(args[0], int):
        path, _, flags = args
        if flags & (_CHANGING | os.O_TRUNC):
            is_safe = flags & (os.O_APPEND | os.O_EXCL) and not flags & os.O_TRUNC
            yield "append to" if is_safe else "overwrite", os.fsdecode(path)
    elif event in ("os.remove", "shutil.rmtree"):
        yield "delete", _below(*args)
    elif event == "os.rename":
        yield from (("move", _below(args[0], args[2])), ("overwrite", _below(args[1], args[3])))
    elif event == "os.truncate":
        yield "overwrite", _below("", args[0]) if isinstance(args[0], int) else os.fsdecode(args[0])
    elif event in _TOUCHING and not isinstance(args[0], int):
        yield "touch", os.fsdecode(args[0])


EVENTS = frozenset(("open", "os.remove", "shutil.rmtree", "os.rename", "os.truncate", *_TOUCHING))


def _below(path: Any, descriptor: int | None = None) -> str:
    if descriptor in (None, -1):
        return os.fsdecode(path)
    return os.path.join(os.path.realpath(f"/proc/self/fd/{descriptor}"), os.fsdecode(path)).rstrip(
        "/"
    )


def is_scratch(path: str, home: str) -> bool:
    """A device, or a cache that libraries keep for themselves."""
    if any(f"{os.sep}{name}" in path.removeprefix(home) for name in _CACHES):
        return True
    is_device = path.startswith(_SYSTEM) and not path.startswith("/dev/shm/")
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    is_cached = path.startswith(os.path.join(cache, "")) and not home.startswith(cache)
    return is_device or is_cached


class Guard:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @functools.cached_property
    def _listed(self) -> frozenset[str]:
        with open(os.path.join(self._plan.common, LIST), "rb") as file:
            return frozenset(os.fsdecode(file.read()).split("\0"))

    def _mark(self, path: str) -> str:
        return os.path.join(self._plan.common, f"old-{xxh3_128_hexdigest(os.fsencode(path))}")

    def is_old(self, path: str) -> bool:
        """`path` has no links in its folders."""
        try:
            status = os.lstat(path)
        except (OSError, ValueError):  # the program's own call will say so
            return False
        if not stat.S_ISREG(status.st_mode) or is_scratch(path, self._plan.home):
            return False
        is_untouched = status.st_ctime_ns <= self._plan.start_ns
        return is_untouched or path in self._listed or os.path.exists(self._mark(path))

    def victim_of(self, action: Action | str, path: str) -> str | None:
        """The old file that would be lost."""
        if action in ("delete", "move"):  # these take a link itself, and a folder's files
            folder, name = os.path.split(os.path.abspath(path))
            return next(filter(self._matters, _files(os.path.realpath(folder), name)), None)
        path = os.path.realpath(path)
        if not self.is_old(path):
            return None
        if action == "overwrite" and self._matters(path):
            return path
        os.makedirs(self._mark(path), exist_ok=True)
        return None

    def _matters(self, path: str) -> bool:
        is_lock = path.endswith(".lock") and os.path.isfile(path) and not os.path.getsize(path)
        return not is_lock and self.is_old(path)


def _files(folder: str, name: str) -> Iterator[str]:
    yield (top := os.path.join(folder, name))
    if not os.path.islink(top):
        for parent, _, names in os.walk(top):
            yield from (os.path.join(parent, each) for each in names)
