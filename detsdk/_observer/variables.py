"""The values that a program ends with, as lines of text that stand for all their bits.

The program's own containers and objects count in full. Of a library's object, the weights, arrays
and floats that it makes public count: the rest is handles, caches and counters.
"""

from __future__ import annotations

import datetime
import enum
import functools
import inspect
import io
import os
import random
import re
import sys
from collections import UserDict, deque
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from detsdk._contracts.arrays import Array, Memory
from detsdk._python.modules import is_stdlib_file
from detsdk._python.object_graph import enclosed_by, names_in
from detsdk._python.objects import attributes, type_name
from detsdk._run_context.listings import SAMPLED, with_sample
from detsdk._run_context.program_code import is_program_class, is_program_file
from detsdk._tracing.digests import SEALED, Fingerprints, contents_of, keeps_state_natively
from detsdk._tracing.events import Value
from detsdk.errors import describe

_ATOMS = {type(None), bool, int, float, complex, str, bytes, bytearray}
_CODE = (ModuleType, type, FunctionType, BuiltinFunctionType, MethodType, property)
_BY_TEXT = (PurePath, datetime.date, datetime.time, datetime.timedelta, enum.Enum, range)
_BY_TEXT_MODULES = ("decimal", "fractions", "uuid")
_SEQUENCES = (list, tuple, deque)
#: The most values of one place that get a line each, and of keys that get a place each.
_MOST_LINES, _MOST_KEYS = 300, 1000
_MOST_OBJECTS, _MOST_LIBRARY_OBJECTS, _DEEPEST = 2_000_000, 50_000, 50
_LONGEST_TEXT = 10_000
_PRIVATE_VARIABLE = re.compile(r"_DETSDK_")


class Listed(NamedTuple):
    """A variable as lines of text."""

    #: Each has a place in the variable, and the text that stands for what is there.
    lines: list[tuple[str, str]]
    #: Why it, or a part of it, was not compared.
    gap: str | None


def is_data(name: str, value: object) -> bool:
    """Whether a variable holds values, and is not just a function, class or module."""
    return not name.startswith("__") and (
        not issubclass(type(value), _CODE) or bool(_held_by_code(value))
    )


def _held_by_code(code: Any) -> dict[str, Any]:
    """The values that one of the program's classes, modules or closures holds."""
    held: Mapping[str, Any] = {}
    if type(code) is FunctionType and is_program_file(code.__code__.co_filename):
        held = {f"<closure {n}>": each for n, each in enumerate(enclosed_by(code))}
    elif issubclass(type(code), type) and is_program_class(code):
        held = {name: each for name, each in vars(code).items() if not name.startswith("_")}
    elif type(code) is ModuleType and is_program_file(vars(code).get("__file__") or os.__file__):
        held = {} if code.__name__ == "__main__" else vars(code)
    return {
        n: each
        for n, each in held.items()
        if not (n.startswith("__") or issubclass(type(each), _CODE))
    }


def _annotated_names(kind: type) -> Iterable[str]:
    """The attributes that a class's own body declares. No annotation is evaluated."""
    if sys.version_info >= (3, 14):  # a class no longer keeps them in its __dict__
        import annotationlib

        return annotationlib.get_annotations(kind, format=annotationlib.Format.STRING)
    return tuple(vars(kind).get("__annotations__", ()))


@functools.cache
def _names_used_by(kind: type) -> frozenset[str]:
    """The attributes that the program's own part of a class declares or mentions."""
    names: set[str] = set()
    for base in filter(is_program_class, kind.__mro__):
        names.update(_annotated_names(base))
        methods = (each for each in vars(base).values() if type(each) is FunctionType)
        names.update(name for each in methods for name in names_in(inspect.unwrap(each).__code__))
    return frozenset(names)


class Policy(NamedTuple):
    """Which differences in a value count."""

    #: Whether workers have filled it in the order in which they finished.
    in_any_order: bool = False
    compares_key_order: bool = True
    weights_only: bool = False


def listed(name: str, value: object, digests: Fingerprints, policy: Policy) -> Listed:
    """The lines that stand for a value: equal only if all that counts in it is."""
    walk = _Walk(digests, policy)
    walk.visit(value, name, is_data=not policy.weights_only)
    lines = [
        line
        for place, values in walk.places.items()
        for line in _lines(place, values, in_any_order=policy.in_any_order)
    ]
    return Listed(lines, walk.gap)


class _Text(str):
    """Text that stands for an array or an object, and is not quoted."""


def _text(value: Any) -> str:
    kind = type(value)
    if kind is _Text:
        return str(value)
    if kind in (bytes, bytearray):
        return value.hex() if len(value) <= 64 else f"digest x{xxh3_128_hexdigest(value)}"
    if kind is str and len(value) > _LONGEST_TEXT:
        return f"digest x{xxh3_128_hexdigest(value.encode('utf-8', 'surrogatepass'))}"
    return format(value, "#x") if kind is int and value.bit_length() > 999 else repr(value)


def _lines(place: str, values: list[Any], *, in_any_order: bool) -> list[tuple[str, str]]:
    if len(values) <= _MOST_LINES:
        return [(place, _text(each)) for each in values]
    is_plain = set(map(type, values)) <= {float, str}
    texts = list(map(repr if is_plain else _text, values))
    whole = "\n".join(sorted(texts) if in_any_order else texts)
    digest = xxh3_128_hexdigest(whole.encode(errors="backslashreplace"))
    return [(place, f"{len(values)} values {with_sample(digest, map(_text, values[:SAMPLED]))}")]


class _Walk:
    """Gathers values by their place, in which all of a list's items count as one."""

    def __init__(self, digests: Fingerprints, policy: Policy) -> None:
        self._digests, self._policy, self._weights_only = digests, policy, policy.weights_only
        self.places: dict[str, list[Any]] = {}
        self.gap: str | None = None
        #: By id: how many objects came before it, and the object, so that the id stays its own.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._depth = self._library_objects = 0

    def _add(self, place: str, value: Any) -> None:
        self.places.setdefault(place, []).append(value)

    def visit(self, value: Any, place: str, *, is_data: bool) -> None:
        """Gather what a value holds. It `is_data` unless it belongs to a library's object."""
        kind = type(value)
        if kind in _ATOMS:
            if is_data or (kind is float and not self._weights_only):
                self._add(place, value)
        elif issubclass(kind, _CODE):
            if is_data and not self._depth:
                self._named(sorted(_held_by_code(value).items()), place, is_data=True)
        elif id(value) in self._seen:
            if is_data:
                self._add(place, _Text(f"object {self._seen[id(value)][0]} again"))
        elif len(self._seen) > _MOST_OBJECTS or self._depth > _DEEPEST:
            self.gap = "it is too large or too deeply nested to be compared in full"
        else:
            # Whether equal tuples of numbers are one object is up to Python.
            if not (kind is tuple and set(map(type, value)) <= _ATOMS):
                self._seen[id(value)] = len(self._seen), value
            self._depth += 1
            try:
                self._object(value, place, is_data)
            except Exception as error:  # noqa: BLE001  # such as a freed buffer; the report tells
                self.gap = f"a part of it cannot be read: {describe(error)}"
            finally:
                self._depth -= 1

    def _object(self, value: Any, place: str, is_data: bool) -> None:
        kind = type(value)
        if issubclass(kind, _SEQUENCES):
            is_systems = hasattr(kind, "n_sequence_fields")  # such as what os.stat() returns
            self._items([] if is_systems else list(value), f"{place}[]", is_data)
        elif issubclass(kind, (dict, UserDict)):
            pairs = dict.items(value.data if issubclass(kind, UserDict) else value)
            self._mapping(list(pairs), place, is_data)
        elif issubclass(kind, (set, frozenset)):
            members = map(self._member, value) if is_data else ()
            self._items(sorted(members, key=repr), f"{place}[]", is_data)
        elif issubclass(kind, _BY_TEXT) or kind.__module__ in _BY_TEXT_MODULES:
            self.visit(str(value), place, is_data=is_data)
        elif kind.__module__ == "numpy" and issubclass(kind, sys.modules["numpy"].generic):
            self.visit(value.item() if value.itemsize <= 8 else repr(value), place, is_data=is_data)
        elif issubclass(kind, (int, float, str, bytes)):
            base: Any = next(each for each in kind.__mro__ if each in _ATOMS)
            self.visit(base.__repr__(value), place, is_data=is_data)
        elif not (issubclass(kind, io.IOBase) or SEALED.match(kind.__module__)):
            self._instance(value, place, is_data)

    def _member(self, value: Any) -> Any:
        """A set's member or a key, as something that can be sorted by its text."""
        if type(value) in _ATOMS:
            return value
        walk = _Walk(self._digests, self._policy)
        walk._depth = self._depth
        walk.visit(value, "", is_data=True)
        self.gap = walk.gap or self.gap
        return "; ".join(
            f"{place} {_text(each)}" for place, all_ in walk.places.items() for each in all_
        )

    def _items(self, items: Sequence[Any], place: str, is_data: bool) -> None:
        if is_data and place.count("[]") > 1:  # or the bounds between inner lists would be lost
            self._add(f"len({place[:-2]})", len(items))
        if is_data and set(map(type, items)) <= _ATOMS:
            self.places.setdefault(place, []).extend(items)
            return
        for item in items:
            self.visit(item, place, is_data=is_data)

    def _mapping(self, pairs: list[tuple[Any, Any]], place: str, is_data: bool) -> None:
        pairs = [
            pair
            for pair in pairs
            if not (type(pair[0]) is str and _PRIVATE_VARIABLE.match(pair[0]))
        ]
        # A dict can hold a ranking.
        has_order = self._policy.compares_key_order and not self._policy.in_any_order
        are_plain = all(_is_plain(key) for key, _ in pairs)
        if is_data and (has_order or not are_plain or len(pairs) > _MOST_KEYS):
            keys = [self._member(key) for key, _ in pairs]
            self._items(keys if has_order else sorted(keys, key=repr), f"{place}.keys()[]", True)
        if are_plain and not has_order:
            pairs.sort(key=lambda pair: repr(pair[0]))
        if are_plain and len(pairs) <= _MOST_KEYS:
            for key, item in pairs:
                self.visit(item, f"{place}[{key!r}]", is_data=is_data)
        else:
            self._items([item for _, item in pairs], f"{place}.values()[]", is_data)

    def _named(self, parts: Iterable[tuple[str, Any]], place: str, *, is_data: bool) -> None:
        for name, part in parts:
            self.visit(part, f"{place}.{name}" if name else place, is_data=is_data)

    def _instance(self, value: Any, place: str, is_data: bool) -> None:
        if _is_read_only_file(value):
            return
        if not self._weights_only and (found := self._digests.read(value)) is not None:
            self._known(value, found, place, is_data)
            return
        weights = next(filter(None, (each.local(value) for each in self._digests.weights)), None)
        if weights is not None:
            was_weights_only, self._weights_only = self._weights_only, False
            self._named(weights.items(), place, is_data=True)
            self._weights_only = was_weights_only
        own = attributes(value)
        kind: Any = type(value)
        is_open = issubclass(kind, SimpleNamespace) or type_name(value) == "argparse.Namespace"
        if is_open or all(each is object or is_program_class(each) for each in kind.__mro__):
            self._named(sorted(own.items()), place, is_data=is_data)
        else:
            programs = {name: own.pop(name) for name in sorted(own.keys() & _names_used_by(kind))}
            self._named(programs.items(), place, is_data=is_data)
            self._library_object(value, own, place, is_data, is_seen=bool(weights or programs))

    def _library_object(
        self, value: Any, own: dict[str, Any], place: str, is_data: bool, *, is_seen: bool
    ) -> None:
        self._library_objects += 1
        if self._library_objects > _MOST_LIBRARY_OBJECTS:
            self.gap = "it is too large or too deeply nested to be compared in full"
        elif self._weights_only or not self._is_native(value, own, place):
            before = len(self.places)
            public = [(name, each) for name, each in own.items() if not str(name).startswith("_")]
            self._named(sorted(public), place, is_data=False)
            is_bare = self._depth == 1 and len(self.places) == before and not is_seen
            if is_bare and is_data and not _is_standard(type(value)):
                self.gap = "it is a library's object that shows no arrays or numbers"

    def _is_native(self, value: Any, own: dict[str, Any], place: str) -> bool:
        """Whether its data is kept by compiled code, from which it has now been taken."""
        if hasattr(type(value), "hexdigest") and not own:
            self._add(place, _Text(f"digest x{value.hexdigest()}"))
        elif not hasattr(value, "to_pylist") and (contents := contents_of(value)) is not None:
            self.visit(contents, place, is_data=True)
        elif keeps_state_natively(value, own):
            self.visit(value.__getstate__(), place, is_data=not own)
        else:
            return False
        return True

    def _known(self, value: Any, found: Any, place: str, is_data: bool) -> None:
        if isinstance(found, Array):
            found = self._digests.memory_of(sys.modules["numpy"].asarray(found.data))
        if isinstance(found, Memory):
            self._add(place, _Text(_array_text(found)))
        elif isinstance(found, Value):
            # A library's own random.Random makes its names and delays.
            if is_data or not issubclass(type(value), random.Random):
                self._add(place, _Text(f"generator digest x{found.digest}"))
        else:
            self._named(_labelled(found), place, is_data=True)


def _is_standard(kind: type) -> bool:
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return path is None or is_stdlib_file(path)


def _labelled(parts: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
    """The parts with their names, which for a table are its columns'."""
    if parts.keys() != {"columns", "index", "values"}:
        return parts.items()
    return [("index", parts["index"]), *zip(map(str, parts["columns"]), parts["values"])]


def _is_plain(value: Any) -> bool:
    return set(map(type, value if type(value) is tuple else [value])) <= _ATOMS


def _is_read_only_file(value: Any) -> bool:
    """Whether it is a mapped data set, which is an input and can be far larger than memory."""
    return (
        type_name(value) == "numpy.memmap" and value.mode == "r" and os.path.exists(value.filename)
    )


def _array_text(memory: Memory) -> str:
    sample: Iterable[str] = ()
    code = {"float64": "d", "float32": "f", "int64": "q"}.get(memory.dtype)
    code = "q" if memory.dtype.startswith(("datetime64", "timedelta64")) else code
    if code and len(memory.data):
        sample = map(repr, memoryview(memory.data).cast("B").cast(code)[:SAMPLED])  # type: ignore[call-overload]
    return f"{memory.dtype} {list(memory.shape)} {with_sample(memory.digest, sample)}"
