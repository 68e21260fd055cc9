"""Swapping in a copy of each array that a call can destroy, for the length of a run."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from detsdk._contracts.arrays import Arrays
from detsdk._libraries import loaded_libraries
from detsdk._python import trees
from detsdk._python.objects import ATOMS, attributes, builtin_base
from detsdk._python.walker import Form, Node, children, is_transparent, traverse


def with_disposable_copies(arguments: Any, undo: ExitStack) -> Any:
    """The arguments with such copies in them, until `undo` is closed.

    Containers are changed in place, since a model may hold them too. Only tuples are rebuilt.
    """
    loaded = (library.arrays for library in loaded_libraries())
    copiers = [each for each in loaded if type(each).disposable_copy is not Arrays.disposable_copy]
    seen: dict[int, object] = {}
    copies: dict[int, object] = {}

    def visit(value: Any) -> Iterator[Node]:
        if id(value) in seen:
            return
        seen[id(value)] = value
        for arrays in () if type(value) in (dict, list, tuple) else copiers:
            if (copy := arrays.disposable_copy(value)) is not None:
                copies[id(value)] = copy
                return
        parts = _parts(value)
        yield from ((part,) for part in parts.values() if type(part) not in ATOMS)
        swaps = {key: copies[id(part)] for key, part in parts.items() if id(part) in copies}
        if swaps and issubclass(type(value), tuple):
            copies[id(value)] = trees.rebuilt(value, {**parts, **swaps})
        elif swaps:
            undo.callback(_swap_back, value, swaps, parts)
            _put(value, swaps)

    traverse([(arguments,)] if copiers else [], visit)
    return copies.get(id(arguments), arguments)


def _parts(value: Any) -> dict[Any, object]:
    if inside := children(value):
        return {} if inside.form is Form.SET else dict(zip(inside.keys, inside.values))
    return attributes(value) if is_transparent(type(value)) else {}


def _put(holder: Any, parts: dict[Any, object]) -> None:
    base = builtin_base(holder, (dict, list, deque))
    for key, part in parts.items():
        (base.__setitem__ if base else object.__setattr__)(holder, key, part)


def _swap_back(holder: Any, copies: dict[Any, object], originals: dict[Any, object]) -> None:
    now = _parts(holder)
    _put(holder, {key: originals[key] for key, copy in copies.items() if now.get(key) is copy})
