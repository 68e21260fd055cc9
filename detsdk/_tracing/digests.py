"""A digest of any object, and of the arrays and numbers inside it.

Of a library's object only the arrays, generators and settings count: the rest is full of
addresses, times and caches, which differ without mattering.
"""

from __future__ import annotations

import array
import base64
import datetime
import enum
import gc
import io
import itertools
import os
import random
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from detsdk._contracts import Library
from detsdk._contracts.arrays import Array, Arrays, Memory
from detsdk._contracts.tracing import Tracing
from detsdk._contracts.weights import Weights
from detsdk._libraries import all_libraries, loaded_libraries
from detsdk._python.objects import attributes, instance_dict, is_users_class
from detsdk._run_context.run_config import shown_path
from detsdk._tracing import events
from detsdk._tracing.events import Value, Values

_NUMBERS = {type(None), bool, int, float, complex}
_TEXTS = {str, bytes, bytearray}
_CODE = (ModuleType, type, FunctionType, BuiltinFunctionType, CodeType, FrameType, property)
_BY_TEXT = (PurePath, datetime.date, datetime.time, datetime.timedelta, enum.Enum, range, slice)
_BY_TEXT_MODULES = ("decimal", "fractions", "uuid")
_WORKERS = "".join(f"|{re.escape(each.module)}" for each in all_libraries() if each.runs_workers)
#: Their state follows the clock and the other threads.
SEALED = re.compile(
    r"_?(thread|threading|multiprocessing|concurrent|queue|asyncio|socket|subprocess|logging"
    rf"|tempfile|weakref|tqdm|rich|contextlib|detsdk{_WORKERS})(\.|$)"
)
_ABOUT_TIME = re.compile(r"time|_t$|start|elapsed|duration|stamp|second|last_|^_|memory")
_MOST_OBJECTS, _MOST_ITEMS, _MOST_NUMBERS = 20_000, 500, 32
_KEPT_BYTES = 64 << 20


def is_traced(library: Library) -> bool:
    """Whether the library has something to show to a trace or to the observer."""
    return library.has("tracing") or library.has("steps")


class Fingerprints:
    def __init__(self, home: str) -> None:
        #: The capabilities of the libraries that are followed.
        self.tracings: list[Tracing] = []
        self.weights: list[Weights] = []
        self._arrays: list[Arrays] = []
        self.may_recall = False
        #: A path in a temporary folder differs without mattering.
        self.temporary: set[str] = set()
        self.home = home
        self._room = _KEPT_BYTES
        self._unpackers: tuple[int, list[Arrays]] = 0, []
        #: Who knows each type.
        self._owners: dict[type, Arrays] = {}
        self._readers: dict[type, Callable[[Any], Any] | None] = {}

    def add_library(self, library: Library) -> None:
        self.tracings.append(library.tracing)
        self.weights.append(library.weights)
        self._arrays.append(library.arrays)
        self._readers.clear()

    def as_indexable(self, value: Any) -> Any:
        for arrays in self._arrays:
            if (array := arrays.as_indexable(value)) is not None:
                return array
        return None

    def describe(
        self, name: str, value: Any, into: Values, flags: str = "", *, keeps: bool = False
    ) -> None:
        """Adds an entry for the value, and one for each of the first items inside it."""
        if type(value) in _NUMBERS:
            into[name] = Value(_number(value), 0, flags)
        elif (array := self._of_known_array(value, keeps)) is not None:
            into[name] = array.flagged(flags)
        elif not issubclass(type(value), _CODE):
            whole, items = _Walk(self, keeps).of(value)
            into[name] = whole.flagged(flags)
            inherited = flags.replace(events.PARTIAL, "")
            for number, item in enumerate(items):
                into[f"{name}{events.ITEM}{number}"] = item.flagged(inherited)

    def _of_known_array(self, value: Any, keeps: bool) -> Value | None:
        """A short cut for most of an operation's values."""
        if (arrays := self._owners.get(type(value))) is None:
            return None
        try:
            memory = arrays.memory_of(value, may_recall=self.may_recall)
        except Exception:  # noqa: BLE001  # the long way flags it
            return None
        return self.of_memory(memory, keeps=keeps) if memory else None

    def of_text(self, text: Any) -> Value:
        if isinstance(text, str):
            if self.temporary and os.sep in text:
                text = os.sep.join(
                    each for each in text.split(os.sep) if each not in self.temporary
                )
            text = text.encode("utf-8", "surrogatepass")
        return Value(xxh3_64_hexdigest(text))

    def of_memory(self, memory: Memory, *, keeps: bool) -> Value:
        flags = events.ARRAY + ("" if memory.is_whole else events.PARTIAL)
        data = None
        # Ever smaller arrays are kept, so that some room is always left.
        if keeps and memory.data is not None and len(memory.data) <= self._room >> 10:
            self._room -= len(memory.data)
            data = base64.b64encode(memory.data).decode()
        flags += events.SHARED if memory.is_shared else ""
        return Value(
            memory.digest[:16], memory.address, flags, f"{memory.dtype} {list(memory.shape)}", data
        )

    def read(self, value: Any) -> Any:
        """Its memory, a generator's Value, a library's named parts of it, or None."""
        reader = self._readers.get(type(value))
        if reader is None and type(value) in self._readers:
            return None
        if reader and (found := reader(value)) is not None:
            return found
        for each in self._all_readers():
            if (found := each(value)) is not None:
                self._readers.setdefault(type(value), each)
                return found
        self._readers.setdefault(type(value), None)
        return None

    def _all_readers(self) -> Iterable[Callable[[Any], Any]]:
        yield from (self.memory_of, self.of_generator)
        if self._unpackers[0] != len(sys.modules):
            self._unpackers = len(sys.modules), [each.arrays for each in loaded_libraries()]
        yield from (each.unpack for each in self._unpackers[1])

    def memory_of(self, value: Any) -> Memory | None:
        for arrays in self._arrays:
            if memory := arrays.memory_of(value, may_recall=self.may_recall):
                self._owners[type(value)] = arrays
                return memory
        return None

    def of_generator(self, value: Any) -> Value | None:
        state: object = None
        if issubclass(type(value), random.Random) and type(value) is not random.SystemRandom:
            state = hash(random.Random.getstate(value)[1])
        for tracing in self.tracings:
            state = tracing.state_of_generator(value) if state is None else state
        if state is None:
            return None
        return Value(xxh3_64_hexdigest(repr(state).encode()), id(value), events.GENERATOR)


def _number(value: Any) -> str:
    return (
        format(value, "x")[-40:] if type(value) is int and value.bit_length() > 99 else repr(value)
    )


class _Walk:
    """Breadth first, so that a model's weights come before whatever else it can reach."""

    def __init__(self, fingerprints: Fingerprints, keeps: bool) -> None:
        self._prints, self._keeps = fingerprints, keeps
        self._parts: list[object] = []
        self._items: list[Value] = []
        self._numbers = 0
        self._flags: set[str] = set()
        #: Each with whether all of it counts, and else whether its floats do.
        self._queue: deque[tuple[Any, bool, bool]] = deque()
        self._seen: dict[int, Any] = {}

    def of(self, value: Any) -> tuple[Value, list[Value]]:
        self._queue.append((value, True, True))
        for _ in range(_MOST_OBJECTS):
            if not self._queue:
                break
            try:
                self._visit(*self._queue.popleft())
            except Exception:  # noqa: BLE001  # a tracer, a freed buffer: the flag tells of it
                self._flags.add(events.OPAQUE)
        if len(self._parts) == len(self._items) == 1 and not self._flags:
            return self._items[0], []
        flags = "".join(sorted(self._flags | ({events.OPAQUE} if self._queue else set())))
        return Value(xxh3_64_hexdigest(ascii(self._parts).encode()), id(value), flags), self._items

    def _add(self, item: Value) -> None:
        self._parts.append((item.digest, item.about))
        self._numbers += not item.flags
        if len(self._items) < _MOST_ITEMS and (item.flags or self._numbers <= _MOST_NUMBERS):
            self._items.append(item)

    def _push(self, values: Iterable[Any], is_data: bool, has_floats: bool) -> None:
        self._queue.extend(
            (each, is_data, has_floats) for each in itertools.islice(values, _MOST_OBJECTS)
        )

    def _visit(self, value: Any, is_data: bool, has_floats: bool) -> None:
        kind = type(value)
        if kind in _NUMBERS:
            if is_data or (has_floats and kind is float):
                self._add(Value(_number(value)))
        elif kind in _TEXTS or issubclass(kind, _BY_TEXT) or kind.__module__ in _BY_TEXT_MODULES:
            if is_data:
                self._add(self._prints.of_text(value if kind in _TEXTS else str(value)))
        elif issubclass(kind, _CODE):
            if is_data and kind in (type, FunctionType):
                self._parts.append(value.__qualname__)
        elif kind.__module__ == "numpy" and issubclass(kind, sys.modules["numpy"].generic):
            self._visit(value.item() if value.itemsize <= 8 else repr(value), is_data, has_floats)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            self._object(value, is_data, has_floats)

    def _object(self, value: Any, is_data: bool, has_floats: bool) -> None:
        kind = type(value)
        if issubclass(kind, (list, tuple, deque)):
            self._sequence(value, is_data, has_floats)
        elif issubclass(kind, dict):
            self._named(list(dict.items(value)), is_data, has_floats)
        elif issubclass(kind, (set, frozenset)):
            if is_data:
                self._set(list(value))
        elif (found := self._prints.read(value)) is not None:
            self._known(value, found)
        elif kind is MethodType:
            self._push([value.__self__], False, has_floats)
        elif issubclass(kind, io.IOBase) or SEALED.match(kind.__module__):
            self._sealed(value)
        else:
            self._instance(value, is_data, has_floats)

    def _sequence(self, values: Any, is_data: bool, has_floats: bool) -> None:
        self._parts += [len(values)] if is_data else []
        if len(values) > _MOST_NUMBERS and set(map(type, values)) <= {int, float, str, bool}:
            self._parts += [xxh3_64_intdigest(ascii(values).encode())] if is_data else []
        else:
            self._push(list(values), is_data, has_floats)

    def _named(self, pairs: list[tuple[Any, Any]], is_data: bool, has_floats: bool) -> None:
        if is_data:
            self._sequence([key for key, _ in pairs], True, True)
            self._sequence([item for _, item in pairs], True, True)
            return
        for key, item in pairs[:_MOST_OBJECTS]:
            if item is not None and type(item) not in (bool, int, str):
                counts = has_floats and type(key) is str and not _ABOUT_TIME.search(key)
                self._queue.append((item, False, counts))

    def _set(self, members: list[Any]) -> None:
        """Its order is no part of it, and shows where it is iterated."""
        if any(_is_hashed_by_address(each) for each in members[:100]):
            self._flags.add(events.BY_ADDRESS)
        elif sys.flags.hash_randomization and any(type(each) in _TEXTS for each in members[:100]):
            self._flags.add(events.BY_HASH)
        digests = (
            ascii(each)
            if type(each) in (str, int)
            else _Walk(self._prints, False).of(each)[0].digest
            for each in members
        )
        self._parts.append(sorted(map(str, digests)))

    def _known(self, value: Any, found: Any) -> None:
        if isinstance(found, Array):
            found = self._prints.memory_of(sys.modules["numpy"].asarray(found.data))
        if isinstance(found, Memory):
            self._add(self._prints.of_memory(found, keeps=self._keeps))
        elif isinstance(found, Value):
            self._add(found)
        elif list(found) == [""] and (memory := self._prints.memory_of(found[""])):
            own = memory._replace(address=id(value), is_whole=True, is_shared=False)
            self._add(self._prints.of_memory(own, keeps=self._keeps))
        else:
            self._parts.append(type(value).__name__)
            self._push(found.values(), True, True)

    def _sealed(self, value: Any) -> None:
        self._flags.add(events.OPAQUE)
        name = getattr(value, "name", None) if issubclass(type(value), io.IOBase) else None
        if isinstance(name, (str, PurePath)) and not str(name).startswith("<"):
            self._items.append(of_file(shown_path(str(name), self._prints.home), None))

    def _instance(self, value: Any, is_data: bool, has_floats: bool) -> None:
        kind = type(value)
        is_open = kind.__name__ in ("SimpleNamespace", "Namespace") or all(
            base is object or is_users_class(base) for base in kind.__mro__
        )
        if not is_open:
            self._flags.add(events.OPAQUE)
        own = attributes(value)
        if hasattr(kind, "hexdigest") and not own:
            self._add(Value(value.hexdigest()[:16], id(value), events.ARRAY))
        elif not is_open and (contents := contents_of(value)) is not None:
            self._push([contents], True, True)
        elif not is_open and keeps_state_natively(value, own):
            self._push([value.__getstate__()], True, True)
        elif own or instance_dict(value) is not None:
            self._named(list(own.items()), is_data and is_open, has_floats)
        elif not hasattr(kind, "gi_frame"):
            self._push(_held_by(value), False, False)


def contents_of(value: Any) -> Any:
    """Of an image, an Arrow table, or anything else that hands out its data."""
    kind, np = type(value), sys.modules.get("numpy")
    if np is not None and (hasattr(kind, "__array_interface__") or kind is array.array):
        return np.array(value)
    return value.to_pylist() if hasattr(kind, "to_pylist") else None


def _held_by(value: Any) -> list[Any]:
    """What an object written in C refers to. A method stands for its object."""
    held = gc.get_referents(value)
    return [each.__self__ if type(each) is BuiltinFunctionType else each for each in held]


def keeps_state_natively(value: Any, own: dict[str, Any]) -> bool:
    """As scikit-learn's trees and XGBoost's boosters do."""
    method = getattr(type(value), "__getstate__", None)
    if method is None or method is getattr(object, "__getstate__", None):
        return False
    has_handle = any(type(each).__name__ == "c_void_p" for each in own.values())
    return has_handle or (not own and type(method) is not FunctionType)


def _is_hashed_by_address(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return any(map(_is_hashed_by_address, value))
    if type(value) in (str, bytes, int, float, bool):
        return False
    return hash(value) in (id(value), object.__hash__(value))


def of_file(path: str, digest: str | None) -> Value:
    identity = xxh3_64_intdigest(os.fsencode(path)) >> 1
    return Value(digest, identity, events.FILE + events.OPAQUE + events.PARTIAL, "")
