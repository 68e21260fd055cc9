"""Swapping in a copy of each array that a call can destroy, for the length of a run."""

from __future__ import annotations

import dataclasses
from collections import UserDict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from detsdk._contracts.arrays import Arrays
from detsdk._libraries import loaded_libraries
from detsdk._python.objects import ATOMS, attributes, builtin_base, is_wholly_users


class StandIns:
    """Containers are changed in place, since a model may hold them too. Only tuples are rebuilt."""

    def __init__(self) -> None:
        kinds = (library.arrays for library in loaded_libraries())
        self._kinds = [each for each in kinds if type(each).stand_in is not Arrays.stand_in]
        self._done: dict[int, tuple[object, object]] = {}
        self._swaps: list[tuple[object, dict[Any, tuple[object, object]]]] = []

    def put_into(self, value: Any) -> Any:
        if not self._kinds or type(value) in ATOMS:
            return value
        if id(value) not in self._done:
            self._done[id(value)] = value, value  # ends a cycle
            self._done[id(value)] = value, self._replacement(value)
        return self._done[id(value)][1]

    def take_out(self) -> None:
        for holder, swaps in self._swaps:
            now = _parts(holder)
            for key, (original, stand_in) in swaps.items():
                if now.get(key) is stand_in:
                    _setter(holder)(holder, key, original)
        self._done.clear()
        self._swaps.clear()

    def _replacement(self, value: Any) -> object:
        kind = type(value)
        for arrays in () if kind in (dict, list, tuple) else self._kinds:
            if (stand_in := arrays.stand_in(value)) is not None:
                return stand_in
        parts = _parts(value)
        news = {key: self.put_into(part) for key, part in parts.items()}
        swaps = {key: (parts[key], new) for key, new in news.items() if new is not parts[key]}
        if not swaps:
            return value
        if issubclass(kind, tuple):
            return getattr(kind, "_make", kind)(news.values())
        self._swaps.append((value, swaps))
        for key, (_, stand_in) in swaps.items():
            _setter(value)(value, key, stand_in)
        return value


def _parts(value: Any) -> dict[Any, object]:
    kind = type(value)
    if issubclass(kind, dict):
        return dict(dict.items(value))
    if issubclass(kind, (list, tuple)):
        return dict(enumerate(value))
    is_open = issubclass(kind, (SimpleNamespace, UserDict)) or dataclasses.is_dataclass(kind)
    return attributes(value) if is_open or is_wholly_users(kind) else {}


def _setter(holder: object) -> Callable[[Any, Any, Any], None]:
    base = builtin_base(holder, (dict, list))
    setter: Callable[[Any, Any, Any], None] = base.__setitem__ if base else object.__setattr__
    return setter
