"""An output as a flat list of things that have bytes, each with its place."""

from __future__ import annotations

import dataclasses
import datetime
import enum
from collections import OrderedDict, UserDict
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from typing import Any, Union

import numpy as np

from detsdk._contracts.arrays import Array, Arrays
from detsdk._libraries import loaded_libraries
from detsdk._python.objects import attributes, is_users_class, type_name
from detsdk._python.walker import Children, Form, Node, children, traverse
from detsdk.errors import UsageTypeError

_BY_REPR = (Decimal, Fraction, PurePath, datetime.date, datetime.time, datetime.timedelta, np.dtype)
_MAX_DEPTH = 100


@dataclasses.dataclass(frozen=True)
class Plain:
    """A value that Python compares exactly. None and containers are not results by themselves."""

    kind: str
    value: object
    is_result: bool = True


Leaf = Union[Array, Plain]
Leaves = dict[str, Leaf]
#: The values inside another, each with what it adds to the place.
_Parts = list[tuple[str, object]]


def flatten(output: object, name: str = "output") -> Leaves:
    """The output's leaves by place, such as `output[0].loss`. Arrays may share its memory."""
    readers = [library.arrays for library in loaded_libraries() if library.has("arrays")]
    leaves: Leaves = {}

    def visit(value: Any, place: str, parents: tuple[int, ...]) -> list[Node]:
        if id(value) in parents or len(parents) > _MAX_DEPTH:
            raise _refusal(value, place[:80], "it contains itself, or is nested too deeply")
        try:
            leaf, parts = _split(value, readers)
        except TypeError as error:
            raise _refusal(value, place, str(error)) from None
        if leaf is not None and leaves.setdefault(place, leaf) is not leaf:
            raise _refusal(value, place, "two keys look the same")
        parents = (*parents, id(value))
        return [(part, place + step, parents) for step, part in parts]

    traverse([(output, name, ())], visit)
    return leaves


def detached(leaves: Leaves) -> Leaves:
    """A copy that the next run cannot overwrite through a reused buffer."""
    return {
        place: dataclasses.replace(leaf, data=np.array(leaf.data, order="C"))
        if isinstance(leaf, Array)
        else leaf
        for place, leaf in leaves.items()
    }


def count_results(leaves: Leaves) -> int:
    """How many leaves hold something, unlike None and containers."""
    return sum(isinstance(leaf, Array) or leaf.is_result for leaf in leaves.values())


def _refusal(value: object, place: str, reason: str) -> UsageTypeError:
    message = f"Cannot compare the {type_name(value)} at {place}: {reason}."
    return UsageTypeError(message, code="cannot-compare")


def _split(value: Any, readers: list[Arrays]) -> tuple[Leaf | None, _Parts]:
    found = _array_or_scalar(value, readers)
    if found and (isinstance(value, enum.Enum) or not is_users_class(type(value))):
        return found
    leaf, parts = found or _container(value)
    return leaf, [*parts, *_attributes(value, parts)]


def _array_or_scalar(value: Any, readers: list[Arrays]) -> tuple[Leaf | None, _Parts] | None:
    if leaf := _scalar(value):
        return leaf, []
    for reader in readers:
        found = reader.unpack(value)
        if isinstance(found, Array):
            return found, []
        if found is not None:
            parts = [(name and f".{name}", part) for name, part in found.items()]
            return None if "" in found else Plain(type_name(value), None, False), parts
    if isinstance(value, (set, frozenset)):
        return Plain(type_name(value), sorted(map(_key, value)), bool(value)), []
    if type(value) in (list, tuple) and value and all(type(item) is float for item in value):
        return Array(f"{type_name(value)} of float", np.array(value)), []
    return None


def _scalar(value: Any) -> Leaf | None:
    kind = type_name(value)
    if value is None:
        return Plain("None", None, False)
    if isinstance(value, enum.Enum):
        return Plain(kind, repr(value))
    if isinstance(value, np.generic):
        return None
    if isinstance(value, (float, complex)):
        return Array(kind, np.array(value))
    if isinstance(value, (int, str, bytes)):
        return Plain(kind, value)
    if isinstance(value, (bytearray, memoryview)):
        return Plain(kind, bytes(value))
    return Plain(kind, repr(value)) if isinstance(value, _BY_REPR) else None


def _container(value: Any) -> tuple[Plain, _Parts]:
    found = children(list(value) if isinstance(value, range) else value, runs_code=True)
    if found is None:
        raise TypeError(
            "use arrays, numbers or strings instead, alone or in tuples, lists, dicts or "
            "dataclasses"
        )
    steps = _steps(value, found)
    outline: object = f"{len(found.values)} items" if found.form is Form.SEQUENCE else None
    if isinstance(value, OrderedDict):  # as in Python, only here does the order of keys count
        outline = steps
    return Plain(type_name(value), outline, False), list(zip(steps, found.values))


def _steps(value: object, found: Children) -> list[str]:
    if found.form is Form.MAPPING:
        return [f"[{_key(key)}]" for key in found.keys]
    names = found.keys if found.form is Form.RECORD else getattr(value, "_fields", None)
    return [f".{name}" for name in names] if names else [f"[{number}]" for number in found.keys]


def _attributes(value: object, parts: _Parts) -> Iterator[tuple[str, object]]:
    """The results that a subclass carries beside its items, less a library's private storage."""
    kind = type(value)
    is_open = is_users_class(kind) or dataclasses.is_dataclass(kind)
    listed = {step for step, _ in parts}
    for name, item in attributes(value).items():
        is_hidden = str(name).startswith("__" if is_open else "_")
        is_storage = is_hidden or (name == "data" and isinstance(value, UserDict))
        if not is_storage and listed.isdisjoint((f".{name}", f"[{name!r}]")):
            yield f".{name}", item


def _key(key: object) -> str:
    if isinstance(key, tuple):
        return f"({', '.join(map(_key, key))},)"
    if _scalar(key) is None and not isinstance(key, np.generic):
        raise TypeError(f"it has a key of type {type_name(key)}; use strings or numbers")
    return repr(key)
