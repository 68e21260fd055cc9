"""Sorted listings. `os.walk`, `glob`, `pathlib` and `shutil` are all built on these two."""

from __future__ import annotations

import functools
import itertools
import operator
import os
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from detsdk._config.settings import FILE_ORDER
from detsdk._contracts.controls import Control, PatchControl
from detsdk._python.patches import PatchWithAliases


class _Builtin:
    """Like the function that it wraps, and unlike a Python one, it is no method in a class."""

    def __init__(self, original: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self.__module__ = "os"
        self._original = original

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._original(*args, **kwargs)

    def __reduce__(self) -> str:
        return self._original.__name__

    # shutil asks `os.scandir in os.supports_fd` before it deletes a tree in the safe way.
    def __hash__(self) -> int:
        return hash(self._original)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original


class _Listdir(_Builtin):
    def __call__(self, *args: Any, **kwargs: Any) -> list[Any]:
        names: list[Any] = super().__call__(*args, **kwargs)
        names.sort()
        return names


class _Scandir(_Builtin):
    def __call__(self, *args: Any, **kwargs: Any) -> ScandirIterator:
        with super().__call__(*args, **kwargs) as entries:
            return ScandirIterator(sorted(entries, key=operator.attrgetter("name")))


class ScandirIterator(itertools.chain):  # type: ignore[type-arg]  # so that next() runs in C
    _rest: Any = ()

    def __new__(cls, entries: list[Any]) -> ScandirIterator:
        rest = iter(entries)
        iterator = super().__new__(cls, rest)
        iterator._rest = rest
        return iterator

    def close(self) -> None:
        for _ in self._rest:
            pass

    def __enter__(self) -> ScandirIterator:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("cannot pickle 'ScandirIterator' object")

    def __del__(self, warn: Callable[..., None] = warnings.warn) -> None:
        if next(iter(self._rest), None) is not None:
            warn(f"unclosed scandir iterator {self!r}", ResourceWarning, 2, self)


class _Listing(PatchWithAliases):
    holders = ("pathlib", "glob")


def controls() -> list[Control]:
    return [
        PatchControl(
            "python.listdir",
            "`os.listdir`, sorted",
            lambda: [_Listing(os, "listdir", _Listdir)],
            group=FILE_ORDER,
        ),
        PatchControl(
            "python.scandir",
            "`os.scandir`, sorted",
            lambda: [_Listing(os, "scandir", _Scandir)],
            group=FILE_ORDER,
        ),
    ]
