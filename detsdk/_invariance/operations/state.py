"""Telling whether a call has changed anything, in which case it must not be made again."""

from __future__ import annotations

import io
import random
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from types import BuiltinMethodType
from typing import Any

import numpy as np

from detsdk._contracts.invariance import MOST_HASHED, Invariance
from detsdk._libraries import by_name
from detsdk._python.object_graph import held_by, reachable
from detsdk._python.objects import ATOMS, builtin_base
from detsdk._values.digest import xxh64

_MOST_OBJECTS = 100_000
#: Any model can draw from these. What the others draw, their operations see.
_WITH_GENERATORS = "python", "numpy"
_GENERATORS = random.Random, np.random.RandomState, np.random.Generator, np.random.BitGenerator


class State:
    """All that can be reached from the roots, as it is now. What is unknown counts as changed."""

    def __init__(self, roots: Sequence[Any], libraries: Sequence[Invariance]) -> None:
        self._libraries = libraries
        self._generators = [by_name()[name].generators for name in _WITH_GENERATORS]
        objects = reachable(roots, _MOST_OBJECTS)
        owners = (each.__self__ for each in objects if type(each) is BuiltinMethodType)
        objects += reachable(owners, _MOST_OBJECTS)  # as of `note = history.append`
        #: They are kept alive, so that no other object gets one's id.
        self._parts = [(each, _parts_of(each)) for each in objects]
        self._marks: list[Any] = [
            (id(each), [_mark(part) for part in parts], self._hidden_in(each))
            for each, parts in self._parts
        ]
        shared = filter(None, (each.global_generator for each in self._generators))
        self._marks += [each.position() for each in shared]
        if 2 * len(objects) > _MOST_OBJECTS:  # the search may have been cut short
            self._marks.append(object())

    def is_as(self, other: State) -> bool:
        return self._marks == other._marks

    def _hidden_in(self, value: Any) -> Hashable:
        kind = type(value)
        if base := builtin_base(value, (dict, list, set, deque)):
            return base.__len__(value)  # type: ignore[no-any-return]
        if issubclass(kind, np.ndarray):
            is_read = value.nbytes <= MOST_HASHED and not value.dtype.hasobject
            return xxh64(value.tobytes()) if is_read else None
        if issubclass(kind, Iterator) and not issubclass(kind, io.IOBase):
            return object()
        for each in self._generators if issubclass(kind, _GENERATORS) else ():
            if generator := each.as_managed(value, ""):
                return generator.position()
        return tuple(each.state_of(value) for each in self._libraries)


def _parts_of(value: Any) -> list[object]:
    base = builtin_base(value, (set, deque))
    return [*held_by(value), *(tuple(base.__iter__(value)) if base else ())]


def _mark(part: Any) -> object:
    return (part,) if type(part) in ATOMS else id(part)
