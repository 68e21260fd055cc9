"""The files that native code reads, of which Python raises no audit event."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from detsdk._libraries import all_libraries
from detsdk._python.modules import attribute_at
from detsdk._python.patches import Change, Patch, PatchWithAliases
from detsdk._python.wrappers import around
from detsdk._random import lock_state
from detsdk._receipt.facts import UNKNOWN
from detsdk._receipt.hooking import Hooks

_MOST_PATHS, _MOST_PATTERNS = 1024, 8


class _Static(staticmethod):  # type: ignore[type-arg]
    """A static method that a `Patch` can refer to weakly."""


class NativeReaders:
    """Wraps the functions that the manifests list as `readers`, to learn what they are given."""

    def __init__(self, on_read: Callable[[str], object]) -> None:
        self._on_read = on_read
        self._readers: dict[str, dict[str, str]] = {}
        for library in all_libraries():
            for target, keyword in library.readers.items():
                self._readers.setdefault(target.partition(":")[0], {})[target] = keyword
        self.hooks = Hooks(self._readers, self._wrap_all)

    def _wrap_all(self, module: str) -> Iterator[Change]:
        for target, keyword in self._readers[module].items():
            try:
                owner, name = attribute_at(target)
                yield self._patch(owner, name, keyword)
            except (AttributeError, LookupError, TypeError):  # a release that is made otherwise
                lock_state.note_fact(UNKNOWN, "file", f"{module} is not followed")

    def _patch(self, owner: object, name: str, keyword: str) -> Change:
        is_method = isinstance(owner, type)
        is_static = is_method and isinstance(vars(owner).get(name), staticmethod)
        position = int(is_method and not is_static)

        def read(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)  # first, since it may make the file anew
            for path in _paths_in(args[position] if args[position:] else kwargs.get(keyword)):
                self._on_read(path)
            return result

        def wrap_static(original: Any) -> Any:
            return _Static(around(read)(original.__func__))

        kind = Patch if is_method else PatchWithAliases
        return kind(owner, name, wrap_static if is_static else around(read))


def _paths_in(given: Any) -> Iterator[str]:
    """The files that a reader's argument stands for: paths, folders or patterns."""
    if type(given) is tuple and given and type(given[0]) is list:  # paths with their labels
        given = given[0]
    items = given[:_MOST_PATHS] if type(given) in (list, tuple) else [given]
    for name in (os.fsdecode(each) for each in items if isinstance(each, (str, os.PathLike))):
        is_path = os.sep in name or bool(os.path.splitext(name)[1]) or len(items) == 1  # not text
        if len(items) > _MOST_PATTERNS or not (is_path and ("*" in name or os.path.isdir(name))):
            yield name
        elif "\0" not in name:
            import glob

            pattern = os.path.join(glob.escape(name), "**") if os.path.isdir(name) else name
            yield from sorted(itertools.islice(glob.iglob(pattern, recursive=True), _MOST_PATHS))


def open_files() -> Iterator[str]:
    """Yield the files that are open for reading, or mapped and not as code. Only Linux tells."""
    if sys.platform != "linux" or not os.path.isdir("/proc/self/fd"):
        return
    for entry in sorted(os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # it has been closed
            if not os.lstat(link := f"/proc/self/fd/{entry}").st_mode & 0o200:
                yield os.readlink(link)
    with open("/proc/self/maps", "rb") as lines:
        rows = [row for line in lines if len(row := line.rstrip(b"\n").split(None, 5)) == 6]
    code = {row[5] for row in rows if b"x" in row[1]}
    yield from sorted(os.fsdecode(each) for each in {row[5] for row in rows} - code)
