"""Reading any object of a running program, for a trace and for its final values.

Unlike `flatten`, this refuses nothing and imports no NumPy, since the program may do without it.
"""

from __future__ import annotations

import array
import datetime
import enum
import io
import random
import re
import sys
from collections.abc import Mapping
from pathlib import PurePath
from types import FunctionType
from typing import Any, NamedTuple

from detsdk._contracts import Library
from detsdk._contracts.arrays import Array, Arrays, Memory
from detsdk._contracts.tracing import Tracing
from detsdk._contracts.weights import Weights
from detsdk._libraries import all_libraries, loaded_libraries
from detsdk._values.digest import xxh64

NUMBERS = frozenset({type(None), bool, int, float, complex})
TEXTS = frozenset({str, bytes, bytearray})
_BY_TEXT = (PurePath, datetime.date, datetime.time, datetime.timedelta, enum.Enum, range)
_WORKERS = "".join(f"|{re.escape(each.module)}" for each in all_libraries() if each.runs_workers)
_VOLATILE = re.compile(
    r"_?(thread|threading|multiprocessing|concurrent|queue|asyncio|socket|subprocess|logging"
    rf"|tempfile|weakref|tqdm|rich|contextlib|detsdk{_WORKERS})(\.|$)"
)


class Detail(enum.IntEnum):
    """How much of a value counts. A library's object is full of handles, times and caches."""

    ARRAYS = 0
    FLOATS = 1
    ALL = 2


class GeneratorState(NamedTuple):
    """Where a random generator stands."""

    digest: str


class Reader:
    """Asks the libraries what a value is."""

    def __init__(self, *, may_recall: bool = False) -> None:
        #: The capabilities of the libraries that have been added.
        self.tracings: list[Tracing] = []
        self.weights: list[Weights] = []
        self._arrays: list[Arrays] = []
        self._may_recall = may_recall
        #: The types that have had a `Memory`.
        self.dense_types: set[type] = set()
        self._is_known: dict[type, bool] = {}
        #: Those of all loaded libraries, and how many modules there were when they were listed.
        self._unpackers: tuple[int, list[Arrays]] = 0, []

    def add_library(self, library: Library) -> None:
        """Learn to read a library's memory, generators and models."""
        self.tracings.append(library.tracing)
        self.weights.append(library.weights)
        self._arrays.append(library.arrays)
        self._is_known.clear()

    def read(self, value: Any) -> Memory | GeneratorState | Mapping[str, object] | None:
        """An array's memory, a generator's state, or named parts. None if no library knows it."""
        if not self._is_known.get(type(value), True):
            return None
        found = self.memory_of(value) or self.generator_state(value) or self._unpack(value)
        self._is_known.setdefault(type(value), found is not None)
        return found

    def _unpack(self, value: Any) -> Memory | Mapping[str, object] | None:
        if self._unpackers[0] != len(sys.modules):
            self._unpackers = len(sys.modules), [each.arrays for each in loaded_libraries()]
        answers = (each.unpack(value) for each in self._unpackers[1])
        found = next((each for each in answers if each is not None), None)
        if not isinstance(found, Array):
            return found
        if memory := self.memory_of(sys.modules["numpy"].asarray(found.data)):
            return memory
        raise TypeError("its memory cannot be read")

    def memory_of(self, value: Any) -> Memory | None:
        """A dense array's digest and address."""
        for arrays in self._arrays:
            if memory := arrays.memory_of(value, may_recall=self._may_recall):
                self.dense_types.add(type(value))
                return memory
        return None

    def generator_state(self, value: Any) -> GeneratorState | None:
        """A generator's state. None for any other value."""
        state: object = None
        if issubclass(type(value), random.Random) and type(value) is not random.SystemRandom:
            state = hash(random.Random.getstate(value)[1])
        for tracing in self.tracings:
            state = tracing.state_of_generator(value) if state is None else state
        return None if state is None else GeneratorState(xxh64(repr(state)))

    def as_indexable(self, value: Any) -> Any:
        """A NumPy array over the value's own memory, or None."""
        for arrays in self._arrays:
            if (view := arrays.as_indexable(value)) is not None:
                return view
        return None


def is_read_as_text(kind: type) -> bool:
    """Whether `str()` of an instance says all of it, as for a path or a date."""
    return issubclass(kind, _BY_TEXT) or kind.__module__ in ("decimal", "fractions", "uuid")


def is_volatile(kind: type) -> bool:
    """Whether an instance's state follows the clock, other threads or the operating system."""
    return issubclass(kind, io.IOBase) or bool(_VOLATILE.match(kind.__module__))


def is_numpy_scalar(kind: type) -> bool:
    """Whether it is a type such as `np.float32`."""
    return kind.__module__ == "numpy" and issubclass(kind, sys.modules["numpy"].generic)


def as_builtin(scalar: Any) -> Any:
    """A NumPy scalar as one of Python's, or as its text if that would lose bits."""
    return scalar.item() if scalar.itemsize <= 8 else repr(scalar)


def as_array(value: Any) -> Any:
    """The data of an image, or of another object that hands out an array. Else None."""
    kind, np = type(value), sys.modules.get("numpy")
    has_data = hasattr(kind, "__array_interface__") or kind is array.array
    return np.array(value) if np is not None and has_data else None


def keeps_state_natively(value: Any, own: Mapping[str, Any]) -> bool:
    """Whether only `__getstate__` shows what it holds, as with a compiled decision tree."""
    method = getattr(type(value), "__getstate__", None)
    if method is None or method is getattr(object, "__getstate__", None):
        return False
    has_handle = any(type(each).__name__ == "c_void_p" for each in own.values())
    return has_handle or (not own and type(method) is not FunctionType)
