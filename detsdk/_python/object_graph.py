"""Finding the models and generators behind a callable, such as `lambda x: model(x)`."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from detsdk._python.modules import is_user_file
from detsdk._python.objects import attributes, builtin_base, is_users_class

_BREADTH = 1000
_LIMIT = 5000
_DULL = (ModuleType, str, bytes, int, float, type(None))
_CONTAINERS = (dict, list, tuple)


def reachable(roots: Iterable[object]) -> list[object]:
    """Nearest first. It follows the calls in the program's own code, but not those in a library."""
    found: dict[int, object] = {}
    level = list(roots)
    while level and len(found) < _LIMIT:
        fresh = {id(value): value for value in level if id(value) not in found and _may_hold(value)}
        level = list(fresh.values())[: _LIMIT - len(found)]
        found.update((id(value), value) for value in level)
        level = [part for value in level for part in itertools.islice(_parts(value), _BREADTH)]
    return [value for value in found.values() if not issubclass(type(value), type)]


def _may_hold(value: Any) -> bool:
    kind = type(value)  # isinstance() would wake lazy proxies
    if issubclass(kind, type):
        return is_users_class(value)
    if kind.__module__ in ("builtins", "collections") and issubclass(kind, (*_CONTAINERS, set)):
        return len(value) > 0  # each torch module has a dozen empty ones
    return not issubclass(kind, _DULL)


def _parts(value: Any) -> Iterable[object]:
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
    base = builtin_base(value, _CONTAINERS)
    items = () if base is None else dict.values(value) if base is dict else base.__iter__(value)
    return itertools.chain(attributes(value).values(), [kind], items)


def enclosed_by(function: FunctionType) -> Iterator[object]:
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
            members = attributes(used)
            if is_user_file(members.get("__file__") or os.__file__):
                yield from map(members.get, names)
        elif is_users or not callable(used):
            yield used


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):  # a comprehension or an inner function
            yield from names_in(constant)
