"""Finding and replacing the leaves of nested arguments."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from detsdk._python.objects import ATOMS
from detsdk._python.walker import Form, Node, children, traverse


def parts_of(value: Any) -> dict[Any, Any]:
    """The parts of a container that can be rebuilt, by key. A callable dataclass is a model."""
    if type(value) in ATOMS or isinstance(value, (set, frozenset)):
        return {}
    is_read_only = isinstance(value, Mapping) and not isinstance(value, MutableMapping)
    found = None if is_read_only else children(value, runs_code=True)
    if found is None or (found.form is Form.RECORD and callable(value)):
        return {}
    return dict(zip(found.keys, found.values))


def replaced(value: Any, change: Callable[[Any], Any]) -> Any:
    """The value with `change` applied throughout, and containers copied where a part changes.

    `change` sees containers too, and returns its argument for what it leaves alone. A container
    that holds itself is not entered again.
    """
    entered: set[int] = set()

    def visit(part: Any, key: Any, changes: dict[Any, Any]) -> Iterator[Node] | None:
        if (new := change(part)) is not part:
            changes[key] = new
        elif id(part) not in entered and (parts := parts_of(part)):
            return enter(part, parts, key, changes)
        return None

    def enter(holder: Any, parts: dict[Any, Any], key: Any, changes: Any) -> Iterator[Node]:
        inner: dict[Any, Any] = {}
        entered.add(id(holder))
        for name, part in parts.items():
            yield part, name, inner
        entered.remove(id(holder))
        if inner:
            changes[key] = rebuilt(holder, {**parts, **inner})

    whole = {None: value}
    traverse([(value, None, whole)], visit)
    return whole[None]


def rebuilt(holder: Any, parts: Mapping[Any, Any]) -> Any:
    """A container like `holder`, with these parts."""
    if isinstance(holder, (list, tuple)):
        return getattr(type(holder), "_make", type(holder))(parts.values())
    new = copy.copy(holder)
    has_items = isinstance(holder, (MutableMapping, deque))
    put = type(holder).__setitem__ if has_items else object.__setattr__
    for key, part in parts.items():
        put(new, key, part)
    return new


def leaves(value: Any, is_wanted: Callable[[Any], bool]) -> list[Any]:
    """The wanted parts of a value, containers included, in order."""
    found = []

    def note(part: Any) -> Any:
        if is_wanted(part):
            found.append(part)
        return part

    replaced(value, note)
    return found
