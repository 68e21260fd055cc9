"""An output as a flat list of things that have bytes, each with its place."""

from __future__ import annotations

import dataclasses
import datetime
import enum
from collections import OrderedDict, UserDict, deque
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, Union

import numpy as np

from detsdk._contracts.arrays import Array, Arrays
from detsdk._libraries import loaded_libraries
from detsdk._python.objects import attributes, is_users_class, type_name
from detsdk.errors import UsageTypeError

_SEQUENCES = (list, tuple, deque, range)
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
Children = list[tuple[str, object]]


def flatten(output: object) -> Leaves:
    """The arrays may share the output's memory."""
    readers = [library.arrays for library in loaded_libraries() if library.has("arrays")]
    leaves: Leaves = {}

    def visit(value: Any, place: str, parents: tuple[int, ...]) -> None:
        if id(value) in parents or len(parents) > _MAX_DEPTH:
            raise _refusal(value, place[:80], "it contains itself, or is nested too deeply")
        try:
            leaf, children = _split(value, readers)
        except TypeError as error:
            raise _refusal(value, place, str(error)) from None
        if leaf is not None:
            if place in leaves:
                raise _refusal(value, place, "two keys look the same")
            leaves[place] = leaf
        for step, child in children:
            visit(child, place + step, (*parents, id(value)))

    visit(output, "output", ())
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
    return sum(isinstance(leaf, Array) or leaf.is_result for leaf in leaves.values())


def _refusal(value: object, place: str, reason: str) -> UsageTypeError:
    return UsageTypeError(f"Cannot compare the {type_name(value)} at {place}: {reason}.")


def _split(value: Any, readers: list[Arrays]) -> tuple[Leaf | None, Children]:
    found = _array_or_scalar(value, readers)
    if found is None:
        leaf, children = _container(value)
        return leaf, [*children, *_attributes(value, children)]
    if is_users_class(type(value)) and not isinstance(value, enum.Enum):
        return found[0], [*found[1], *_attributes(value, found[1])]
    return found


def _array_or_scalar(value: Any, readers: list[Arrays]) -> tuple[Leaf | None, Children] | None:
    if leaf := _scalar(value):
        return leaf, []
    for reader in readers:
        parts = reader.unpack(value)
        if isinstance(parts, Array):
            return parts, []
        if parts is not None:
            children = [(name and f".{name}", part) for name, part in parts.items()]
            return None if "" in parts else Plain(type_name(value), None, False), children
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


def _container(value: Any) -> tuple[Plain, Children]:
    outline: object = None
    if isinstance(value, Mapping):
        children = [(f"[{_key(key)}]", item) for key, item in value.items()]
        # As in Python, the order of keys counts only in an OrderedDict.
        outline = [step for step, _ in children] if isinstance(value, OrderedDict) else None
    elif isinstance(value, _SEQUENCES):
        names = getattr(value, "_fields", None)
        steps = [f".{name}" for name in names] if names else map("[{}]".format, range(len(value)))
        children, outline = list(zip(steps, value)), f"{len(value)} items"
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        children = [(f".{name}", getattr(value, name)) for name in names]
    elif isinstance(value, SimpleNamespace):
        children = [(f".{name}", item) for name, item in vars(value).items()]
    else:
        raise TypeError(
            "have the function return arrays, numbers or strings instead, alone or in tuples, "
            "lists, dicts or dataclasses"
        )
    return Plain(type_name(value), outline, False), children


def _attributes(value: object, children: Children) -> Iterator[tuple[str, object]]:
    """A subclass can carry results beside its items. A library's private ones are its storage."""
    kind = type(value)
    is_open = is_users_class(kind) or dataclasses.is_dataclass(kind)
    listed = {step for step, _ in children}
    for name, item in attributes(value).items():
        is_hidden = str(name).startswith("__" if is_open else "_")
        is_storage = is_hidden or (name == "data" and isinstance(value, UserDict))
        if not is_storage and listed.isdisjoint((f".{name}", f"[{name!r}]")):
            yield f".{name}", item


def _key(key: object) -> str:
    if isinstance(key, tuple):
        return f"({', '.join(map(_key, key))},)"
    if _scalar(key) is None and not isinstance(key, np.generic):
        raise TypeError(f"it holds a {type_name(key)} as a key; use strings or numbers")
    return repr(key)
