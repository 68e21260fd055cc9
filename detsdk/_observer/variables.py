"""The values that a program ends with, as lines of text that stand for all their bits.

The program's own containers and objects count in full. Of a library's object, the weights, arrays
and floats that it makes public count: the rest is handles, caches and counters.
"""

from __future__ import annotations

import functools
import inspect
import os
import random
import sys
from collections import UserDict, UserList
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from detsdk._contracts.arrays import Memory
from detsdk._python.modules import is_stdlib_file
from detsdk._python.object_graph import enclosed_by, names_in
from detsdk._python.objects import attributes, instance_dict, type_name
from detsdk._python.walker import CONTAINERS, Form, Node, children, traverse
from detsdk._run_context.listings import SAMPLED, with_sample
from detsdk._run_context.program_code import is_program_class, is_program_file
from detsdk._values import reader
from detsdk._values.digest import xxh128
from detsdk._values.reader import Detail, GeneratorState, Reader
from detsdk.errors import describe

_ATOMS = reader.NUMBERS | reader.TEXTS
_CODE = (ModuleType, type, FunctionType, BuiltinFunctionType, MethodType, property)
#: The most values of one place that get a line each, and of keys that get a place each.
_MOST_LINES, _MOST_KEYS = 300, 1000
_MOST_OBJECTS, _MOST_LIBRARY_OBJECTS, _DEEPEST = 2_000_000, 50_000, 50
_LONGEST_TEXT = 10_000
_TOO_LARGE = "it is too large or too deeply nested to be compared in full"


class Listed(NamedTuple):
    """A variable as lines of text."""

    #: Each has a place in the variable, and the text that stands for what is there.
    lines: list[tuple[str, str]]
    #: Why it, or a part of it, was not compared.
    gap: str | None


def is_data(name: str, value: object) -> bool:
    """Whether a variable holds values, and is not just a function, class or module."""
    is_code = issubclass(type(value), _CODE) and not _held_by_code(value)
    return not (name.startswith("__") or is_code)


def _held_by_code(code: Any) -> dict[str, Any]:
    """The values that one of the program's classes, modules or closures holds."""
    held: Mapping[str, Any] = {}
    if type(code) is FunctionType and is_program_file(code.__code__.co_filename):
        held = {f"<closure {n}>": each for n, each in enumerate(enclosed_by(code))}
    elif issubclass(type(code), type) and is_program_class(code):
        held = {name: each for name, each in vars(code).items() if not name.startswith("_")}
    elif type(code) is ModuleType and is_program_file(vars(code).get("__file__") or os.__file__):
        held = {} if code.__name__ == "__main__" else vars(code)
    kept = (name for name, each in held.items() if not issubclass(type(each), _CODE))
    return {name: held[name] for name in sorted(kept) if not name.startswith("__")}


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


def listed(name: str, value: object, libraries: Reader, policy: Policy) -> Listed:
    """The lines that stand for a value: equal only if all that counts in it is."""
    walk = _Walk(libraries, policy)
    traverse([(value, name, Detail.ARRAYS if policy.weights_only else Detail.ALL)], walk.visit)
    parts = (_lines(*each, in_any_order=policy.in_any_order) for each in walk.places.items())
    return Listed([line for lines in parts for line in lines], walk.gap)


class _Text(str):
    """Text that stands for an array or an object, and is not quoted."""


def _text(value: Any) -> str:
    kind = type(value)
    if kind is _Text:
        return str(value)
    if kind in reader.TEXTS and len(value) > (_LONGEST_TEXT if kind is str else 64):
        return f"digest x{xxh128(value)}"
    if kind in (bytes, bytearray):
        return str(value.hex())
    return format(value, "#x") if kind is int and value.bit_length() > 999 else repr(value)


def _lines(place: str, values: list[Any], *, in_any_order: bool) -> list[tuple[str, str]]:
    if len(values) <= _MOST_LINES:
        return [(place, _text(each)) for each in values]
    is_plain = set(map(type, values)) <= {float, str}
    texts = list(map(repr if is_plain else _text, values))
    whole = "\n".join(sorted(texts) if in_any_order else texts)
    digest = xxh128(whole.encode(errors="backslashreplace"))
    return [(place, f"{len(values)} values {with_sample(digest, map(_text, values[:SAMPLED]))}")]


class _Walk:
    """Gathers values by their place, in which all of a list's items count as one.

    A node is a value, its place and its `Detail`. `Detail.ARRAYS` takes only models' weights.
    """

    def __init__(self, libraries: Reader, policy: Policy, depth: int = 0) -> None:
        self._libraries, self._policy, self._depth = libraries, policy, depth
        self.places: dict[str, list[Any]] = {}
        self.gap: str | None = None
        #: By id: how many objects came before it, and the object, so that the id stays its own.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._library_objects = 0

    def _add(self, place: str, value: Any) -> None:
        self.places.setdefault(place, []).append(value)

    def visit(self, value: Any, place: str, detail: Detail) -> Iterable[Node] | None:
        kind, is_data = type(value), detail is Detail.ALL
        if kind in _ATOMS or kind is _Text:
            if is_data or (kind is float and detail is Detail.FLOATS):
                self._add(place, value)
        elif issubclass(kind, _CODE):
            if is_data and not self._depth:
                return _named(_held_by_code(value).items(), place, detail)
        elif id(value) in self._seen:
            if is_data:
                self._add(place, _Text(f"object {self._seen[id(value)][0]} again"))
        elif len(self._seen) > _MOST_OBJECTS or self._depth > _DEEPEST:
            self.gap = _TOO_LARGE
        else:
            return self._enter(value, place, detail)
        return None

    def _enter(self, value: Any, place: str, detail: Detail) -> Iterator[Node]:
        # Whether equal tuples of numbers are one object is up to Python.
        if not (type(value) is tuple and _is_plain(value)):
            self._seen[id(value)] = len(self._seen), value
        self._depth += 1
        try:
            yield from self._object(value, place, detail)
        except Exception as error:  # noqa: BLE001  # such as a freed buffer; the report tells
            self.gap = f"a part of it cannot be read: {describe(error)}"
        self._depth -= 1

    def _object(self, value: Any, place: str, detail: Detail) -> Iterable[Node]:
        kind = type(value)
        if issubclass(kind, CONTAINERS) or issubclass(kind, UserDict):
            return self._container(value, place, detail)
        if reader.is_read_as_text(kind):
            return [(str(value), place, detail)]
        if reader.is_numpy_scalar(kind):
            return [(reader.as_builtin(value), place, detail)]
        if issubclass(kind, (int, float, str, bytes)):
            base: Any = next(each for each in kind.__mro__ if each in _ATOMS)
            return [(base.__repr__(value), place, detail)]
        is_left_out = reader.is_volatile(kind) or _is_read_only_file(value)
        return () if is_left_out else self._instance(value, place, detail)

    def _container(self, value: Any, place: str, detail: Detail) -> Iterator[Node]:
        kind = type(value)
        is_wrapper = not issubclass(kind, CONTAINERS)  # a UserDict
        inside = children(value.data if is_wrapper else value)
        if inside is None:
            raise TypeError("its items are not in a dict")
        if inside.form is Form.MAPPING:
            yield from self._mapping(zip(inside.keys, inside.values), place, detail)
        elif inside.form is Form.SET:
            members = map(self._member, inside.values) if detail is Detail.ALL else ()
            yield from self._items(sorted(members, key=repr), f"{place}[]", detail)
        else:
            is_systems = hasattr(kind, "n_sequence_fields")  # such as what os.stat() returns
            yield from self._items([] if is_systems else inside.values, f"{place}[]", detail)
        # The program's own subclass can keep results beside its items.
        if kind not in CONTAINERS and is_program_class(kind) and instance_dict(value) is not value:
            own = sorted(attributes(value).items())
            yield from _named((e for e in own if not is_wrapper or e[0] != "data"), place, detail)

    def _member(self, value: Any) -> Any:
        """A set's member or a key, as something that can be sorted by its text."""
        if type(value) in _ATOMS:
            return value
        walk = _Walk(self._libraries, self._policy, self._depth)
        traverse([(value, "", Detail.ALL)], walk.visit)
        self.gap = walk.gap or self.gap
        places = walk.places.items()
        return "; ".join(f"{place} {_text(each)}" for place, values in places for each in values)

    def _items(self, items: Sequence[Any], place: str, detail: Detail) -> Iterable[Node]:
        if detail is Detail.ALL:
            if place.count("[]") > 1:  # or the bounds between inner lists would be lost
                self._add(f"len({place[:-2]})", len(items))
            if set(map(type, items)) <= _ATOMS:
                self.places.setdefault(place, []).extend(items)
                return ()
        return ((item, place, detail) for item in items)

    def _mapping(self, items: Iterable[Any], place: str, detail: Detail) -> Iterator[Node]:
        pairs = [(k, v) for k, v in items if not (type(k) is str and k.startswith("_DETSDK_"))]
        # A dict can hold a ranking.
        has_order = self._policy.compares_key_order and not self._policy.in_any_order
        are_plain = all(_is_plain(key) for key, _ in pairs)
        has_places = are_plain and len(pairs) <= _MOST_KEYS
        if detail is Detail.ALL and (has_order or not has_places):
            keys = [self._member(key) for key, _ in pairs]
            keys = keys if has_order else sorted(keys, key=repr)
            yield from self._items(keys, f"{place}.keys()[]", detail)
        if are_plain and not has_order:
            pairs.sort(key=lambda pair: repr(pair[0]))
        if has_places:
            yield from ((item, f"{place}[{key!r}]", detail) for key, item in pairs)
        else:
            yield from self._items([item for _, item in pairs], f"{place}.values()[]", detail)

    def _instance(self, value: Any, place: str, detail: Detail) -> Iterator[Node]:
        found = None if detail is Detail.ARRAYS else self._libraries.read(value)
        if isinstance(found, Memory):
            self._add(place, _Text(_array_text(found)))
        elif isinstance(found, GeneratorState):
            # A library's own random.Random makes its names and delays.
            if detail is Detail.ALL or not issubclass(type(value), random.Random):
                self._add(place, _Text(f"generator digest x{found.digest}"))
        elif found is not None:
            yield from _named(_labelled(found), place, Detail.ALL)
        else:
            yield from self._attributes(value, place, detail)

    def _attributes(self, value: Any, place: str, detail: Detail) -> Iterator[Node]:
        weights = next(filter(None, (each.local(value) for each in self._libraries.weights)), None)
        yield from _named(weights.items() if weights else (), place, Detail.ALL)
        kind, own = type(value), attributes(value)
        is_open = issubclass(kind, (SimpleNamespace, UserList))
        is_open |= type_name(value) == "argparse.Namespace"
        if is_open or all(each is object or is_program_class(each) for each in kind.__mro__):
            yield from _named(sorted(own.items()), place, detail)
            return
        programs = {name: own.pop(name) for name in sorted(own.keys() & _names_used_by(kind))}  # type: ignore[arg-type]
        yield from _named(programs.items(), place, detail)
        self._library_objects += 1
        if self._library_objects > _MOST_LIBRARY_OBJECTS:
            self.gap = _TOO_LARGE
        elif detail is not Detail.ARRAYS and (state := _native_state(value, own)):
            yield state[0], place, state[1]
        else:
            before = len(self.places)
            public = [(name, each) for name, each in own.items() if not str(name).startswith("_")]
            yield from _named(sorted(public), place, min(detail, Detail.FLOATS))
            is_bare = self._depth == 1 and len(self.places) == before and not (weights or programs)
            if is_bare and detail is Detail.ALL and not _is_standard(kind):
                self.gap = "it is a library's object that shows no arrays or numbers"


def _named(parts: Iterable[tuple[str, Any]], place: str, detail: Detail) -> list[Node]:
    return [(part, f"{place}.{name}" if name else place, detail) for name, part in parts]


def _native_state(value: Any, own: dict[str, Any]) -> tuple[object, Detail] | None:
    """The data that compiled code keeps for an object, and how much of that counts."""
    if hasattr(type(value), "hexdigest") and not own:
        return _Text(f"digest x{value.hexdigest()}"), Detail.ALL
    if not hasattr(value, "to_pylist") and (array := reader.as_array(value)) is not None:
        return array, Detail.ALL
    if reader.keeps_state_natively(value, own):
        return value.__getstate__(), Detail.FLOATS if own else Detail.ALL
    return None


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
    is_mapped = type_name(value) == "numpy.memmap"
    return is_mapped and value.mode == "r" and os.path.exists(value.filename)


def _array_text(memory: Memory) -> str:
    sample: Iterable[str] = ()
    code = {"float64": "d", "float32": "f", "int64": "q"}.get(memory.dtype)
    code = "q" if memory.dtype.startswith(("datetime64", "timedelta64")) else code
    if code and len(memory.data):
        sample = map(repr, memoryview(memory.data).cast("B").cast(code)[:SAMPLED])  # type: ignore[call-overload]
    return f"{memory.dtype} {list(memory.shape)} {with_sample(memory.digest, sample)}"
