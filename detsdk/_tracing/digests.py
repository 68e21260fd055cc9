"""A trace's entries for any object: one for the whole, and one for each array and number inside.

Of a library's object only the arrays, generators and settings count: the rest is full of
addresses, times and caches, which differ without mattering.
"""

from __future__ import annotations

import base64
import contextlib
import gc
import io
import os
import re
import sys
from collections.abc import Iterable, Sequence
from itertools import repeat
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from detsdk._contracts import Library
from detsdk._contracts.arrays import Memory
from detsdk._python.objects import attributes, instance_dict, is_users_class
from detsdk._python.walker import CONTAINERS, Form, Node, children, traverse
from detsdk._run_context.run_config import shown_path
from detsdk._tracing import events
from detsdk._tracing.events import Value, Values
from detsdk._values import reader
from detsdk._values.digest import number_of, xxh64
from detsdk._values.reader import NUMBERS, TEXTS, Detail, GeneratorState, Reader

_CODE = (ModuleType, type, FunctionType, BuiltinFunctionType, CodeType, FrameType, property)
_ABOUT_TIME = re.compile(r"time|_t$|start|elapsed|duration|stamp|second|last_|^_|memory")
_MOST_OBJECTS, _MOST_ITEMS, _MOST_NUMBERS = 20_000, 500, 32
_KEPT_BYTES = 64 << 20


def is_traced(library: Library) -> bool:
    """Whether the library has something to show to a trace or to the observer."""
    return library.has("tracing") or library.has("steps")


def of_file(path: str, digest: str | None) -> Value:
    """The entry for a file, whose path is its identity."""
    return Value(digest, number_of(path), events.FILE + events.OPAQUE + events.PARTIAL, "")


class Digester(Reader):
    """Makes the entries of one process's trace."""

    def __init__(self, home: str, *, may_recall: bool = False) -> None:
        super().__init__(may_recall=may_recall)
        self.home = home
        #: The names of temporary files and folders, which differ without mattering.
        self.temporary: set[str] = set()
        self._room = _KEPT_BYTES

    def entries(self, name: str, value: Any, flags: str = "", *, keeps: bool = False) -> Values:
        """The entries for a value and its first items. With `keeps`, small arrays' bytes too."""
        kind = type(value)
        if kind in NUMBERS:
            return {name: Value(_number(value), 0, flags)}
        if kind in self.dense_types:  # a short cut for most of an operation's values
            with contextlib.suppress(Exception):  # the walk below meets it again, and flags it
                if memory := self.memory_of(value):
                    return {name: self.of_memory(memory, keeps=keeps).flagged(flags)}
        if issubclass(kind, _CODE):
            return {}
        whole, items = _Walk(self, keeps).of(value)
        inherited = flags.replace(events.PARTIAL, "")
        inner = {f"{name}{events.ITEM}{n}": each.flagged(inherited) for n, each in enumerate(items)}
        return {name: whole.flagged(flags), **inner}

    def of_text(self, text: Any) -> Value:
        """The entry for a string or bytes, less the names of temporary files."""
        if self.temporary and isinstance(text, str) and os.sep in text:
            text = os.sep.join(each for each in text.split(os.sep) if each not in self.temporary)
        return Value(xxh64(text))

    def of_memory(self, memory: Memory, *, keeps: bool) -> Value:
        """The entry for an array."""
        data = None
        # Ever smaller arrays are kept, so that some room is always left.
        if keeps and memory.data is not None and len(memory.data) <= self._room >> 10:
            self._room -= len(memory.data)
            data = base64.b64encode(memory.data).decode()
        flags = events.ARRAY + events.PARTIAL * (not memory.is_whole)
        flags += events.SHARED * memory.is_shared
        about = f"{memory.dtype} {list(memory.shape)}"
        return Value(memory.digest[:16], memory.address, flags, about, data)


def _number(value: Any) -> str:
    is_huge = type(value) is int and value.bit_length() > 99
    return format(value, "x")[-40:] if is_huge else repr(value)


class _Walk:
    """Goes nearest first, so that a model's weights come before whatever else it can reach."""

    def __init__(self, digester: Digester, keeps: bool) -> None:
        self._digester, self._keeps = digester, keeps
        #: All that goes into the whole's digest.
        self._parts: list[object] = []
        self._items: list[Value] = []
        self._numbers = 0
        self._flags: set[str] = set()
        self._seen: dict[int, Any] = {}

    def of(self, value: Any) -> tuple[Value, list[Value]]:
        roots = [(value, Detail.ALL)]
        if not traverse(roots, self._visit, nearest_first=True, limit=_MOST_OBJECTS):
            self._flags.add(events.OPAQUE)
        if len(self._parts) == len(self._items) == 1 and not self._flags:
            return self._items[0], []
        flags = "".join(sorted(self._flags))
        return Value(xxh64(ascii(self._parts)), id(value), flags), self._items

    def _add(self, item: Value) -> None:
        self._parts.append((item.digest, item.about))
        self._numbers += not item.flags
        if len(self._items) < _MOST_ITEMS and (item.flags or self._numbers <= _MOST_NUMBERS):
            self._items.append(item)

    def _visit(self, value: Any, detail: Detail) -> Iterable[Node] | None:
        kind, is_data = type(value), detail is Detail.ALL
        try:
            if kind in NUMBERS:
                if is_data or (kind is float and detail is Detail.FLOATS):
                    self._add(Value(_number(value)))
            elif kind in TEXTS or kind is slice or reader.is_read_as_text(kind):
                if is_data:
                    self._add(self._digester.of_text(value if kind in TEXTS else str(value)))
            elif issubclass(kind, _CODE):
                if is_data and kind in (type, FunctionType):
                    self._parts.append(value.__qualname__)
            elif reader.is_numpy_scalar(kind):
                return self._visit(reader.as_builtin(value), detail)
            elif id(value) not in self._seen:
                self._seen[id(value)] = value
                return self._object(value, detail)
        except Exception:  # noqa: BLE001  # such as a freed buffer; the flag tells of it
            self._flags.add(events.OPAQUE)
        return None

    def _object(self, value: Any, detail: Detail) -> Iterable[Node] | None:
        kind = type(value)
        if issubclass(kind, CONTAINERS) and (inside := children(value)):
            if inside.form is Form.SEQUENCE:
                return self._sequence(inside.values, detail, value)
            if inside.form is Form.MAPPING:
                return self._named(inside.keys, inside.values, detail)
            if detail is Detail.ALL:
                self._set(inside.values)
        elif (found := self._digester.read(value)) is not None:
            return self._known(value, found)
        elif kind is MethodType:
            return [(value.__self__, min(detail, Detail.FLOATS))]
        elif reader.is_volatile(kind):
            self._flags.add(events.OPAQUE)
            name = getattr(value, "name", None) if issubclass(kind, io.IOBase) else None
            if isinstance(name, (str, PurePath)) and not str(name).startswith("<"):
                self._items.append(of_file(shown_path(str(name), self._digester.home), None))
        else:
            return self._instance(value, detail)
        return None

    def _sequence(self, items: Sequence[Any], detail: Detail, whole: object) -> list[Node]:
        is_plain = len(items) > _MOST_NUMBERS and set(map(type, items)) <= {int, float, str, bool}
        if detail is Detail.ALL:
            self._parts += [len(items), int(xxh64(ascii(whole)), 16)] if is_plain else [len(items)]
        return [] if is_plain else list(zip(items[:_MOST_OBJECTS], repeat(detail)))

    def _named(self, keys: Sequence[Any], items: Sequence[Any], detail: Detail) -> list[Node]:
        if detail is Detail.ALL:
            return self._sequence(keys, detail, keys) + self._sequence(items, detail, items)
        return [
            (item, detail if type(key) is str and not _ABOUT_TIME.search(key) else Detail.ARRAYS)
            for key, item in zip(keys[:_MOST_OBJECTS], items)
            if item is not None and type(item) not in (bool, int, str)
        ]

    def _set(self, members: Sequence[Any]) -> None:
        """Add it without its order, which shows where it is iterated."""
        if any(map(_is_hashed_by_address, members[:100])):
            self._flags.add(events.BY_ADDRESS)
        elif sys.flags.hash_randomization and not TEXTS.isdisjoint(map(type, members[:100])):
            self._flags.add(events.BY_HASH)
        self._parts.append(sorted(map(self._member, members)))

    def _member(self, value: Any) -> str:
        if type(value) in (str, int):
            return ascii(value)
        return str(_Walk(self._digester, False).of(value)[0].digest)

    def _known(self, value: Any, found: Any) -> list[Node] | None:
        if isinstance(found, GeneratorState):
            self._add(Value(found.digest, id(value), events.GENERATOR))
        elif isinstance(found, Memory):
            self._add(self._digester.of_memory(found, keeps=self._keeps))
        elif list(found) == [""] and (memory := self._digester.memory_of(found[""])):
            self._known(value, memory.owned_by(value))
        else:
            self._parts.append(type(value).__name__)
            return [(each, Detail.ALL) for each in found.values()]
        return None

    def _instance(self, value: Any, detail: Detail) -> list[Node] | None:
        kind, own = type(value), attributes(value)
        is_open = kind.__name__ in ("SimpleNamespace", "Namespace") or all(
            base is object or is_users_class(base) for base in kind.__mro__
        )
        if not is_open:
            self._flags.add(events.OPAQUE)
            detail = min(detail, Detail.FLOATS)
        if hasattr(kind, "hexdigest") and not own:
            self._add(Value(value.hexdigest()[:16], id(value), events.ARRAY))
        elif not is_open and (contents := _contents(value, own)):
            return contents
        elif own or instance_dict(value) is not None:
            return self._named(list(own), list(own.values()), detail)
        elif not hasattr(kind, "gi_frame"):
            return [(_owner_of(each), Detail.ARRAYS) for each in gc.get_referents(value)]
        return None


def _contents(value: Any, own: dict[str, Any]) -> list[Node]:
    """What compiled code keeps for a library's object, such as an Arrow table."""
    if (array := reader.as_array(value)) is not None:
        return [(array, Detail.ALL)]
    if hasattr(type(value), "to_pylist"):
        return [(value.to_pylist(), Detail.ALL)]
    return [(value.__getstate__(), Detail.ALL)] if reader.keeps_state_natively(value, own) else []


def _owner_of(value: Any) -> Any:
    return value.__self__ if type(value) is BuiltinFunctionType else value


def _is_hashed_by_address(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return any(map(_is_hashed_by_address, value))
    is_plain = type(value) in (str, bytes, int, float, bool)
    return not is_plain and hash(value) in (id(value), object.__hash__(value))
