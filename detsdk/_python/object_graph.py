"""Finding the models and generators behind a callable, such as `lambda x: model(x)`."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from detsdk._python.modules import is_user_file
from detsdk._python.objects import attributes, instance_dict, is_users_class
from detsdk._python.walker import Node, children, traverse

#: These limits and the order of the search decide which of a loader's generators are reseeded.
_MOST_PARTS, _MOST_OBJECTS = 1000, 5000
_HOLD_NOTHING = (ModuleType, str, bytes, int, float, type(None))
_SEARCHED = (dict, list, tuple)


def reachable(roots: Iterable[object], most: int = _MOST_OBJECTS) -> list[object]:
    """The objects nearest to the roots, following calls in the program's code but no library's.

    The search is bounded, since a data set can hold millions. So it may show that a model or a
    generator is there, but never that none is.
    """
    found: dict[int, object] = {}

    def visit(value: object) -> Iterable[Node] | None:
        if len(found) == most or id(value) in found or not _may_hold(value):
            return None
        found[id(value)] = value
        return parts(value)

    def parts(value: object) -> Iterator[Node]:
        if len(found) < most:
            yield from zip(list(itertools.islice(held_by(value), _MOST_PARTS)))

    traverse(zip(roots), visit, nearest_first=True)
    objects = [value for value in found.values() if not issubclass(type(value), type)]
    found.clear()  # the two closures form a cycle, which would keep them all alive
    return objects


def _may_hold(value: Any) -> bool:
    kind = type(value)  # isinstance() would wake lazy proxies
    if issubclass(kind, type):
        return is_users_class(value)
    if kind.__module__ in ("builtins", "collections") and issubclass(kind, (*_SEARCHED, set)):
        return len(value) > 0  # each torch module has a dozen empty ones
    return not issubclass(kind, _HOLD_NOTHING)


def held_by(value: Any) -> Iterable[object]:
    """What the value refers to directly."""
    kind = type(value)
    if kind is MethodType:
        return [value.__self__, value.__func__]
    if kind is FunctionType:
        return _used_by(value)
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if issubclass(kind, type):
        return [*vars(value).values(), *value.__bases__]
    items = children(value, most=_MOST_PARTS) if issubclass(kind, _SEARCHED) else None
    return [*attributes(value).values(), kind, *(items.values if items else ())]


def enclosed_by(function: FunctionType) -> Iterator[object]:
    """The values in a function's closure."""
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            continue


def _used_by(function: FunctionType) -> Iterator[object]:
    yield from enclosed_by(function)
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    yield from vars(function).values()
    names = dict.fromkeys(names_in(function.__code__))
    is_users = is_user_file(function.__code__.co_filename)
    for used in map(function.__globals__.get, names):
        if issubclass(type(used), ModuleType):
            members = instance_dict(used) or {}
            if is_user_file(members.get("__file__") or os.__file__):
                yield from map(members.get, names)
        elif is_users or not callable(used):
            yield used


def names_in(code: CodeType) -> Iterator[str]:
    """The global names and attributes that the code mentions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):  # a comprehension or an inner function
            yield from names_in(constant)
