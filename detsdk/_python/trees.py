"""Rebuilding nested arguments with some of their leaves replaced."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, MutableMapping
from types import SimpleNamespace
from typing import Any

_DEEPEST = 20


def replaced(value: Any, change: Callable[[Any], Any], _depth: int = 0) -> Any:
    """`change` sees containers too, and returns its argument for what it leaves alone.

    A container is copied only if something in it changes.
    """
    if (new := change(value)) is not value or _depth > _DEEPEST:
        return new
    parts = parts_of(value)
    news = {key: replaced(part, change, _depth + 1) for key, part in parts.items()}
    if all(news[key] is part for key, part in parts.items()):
        return value
    if isinstance(value, (list, tuple)):
        return getattr(type(value), "_make", type(value))(news.values())
    rebuilt = copy.copy(value)
    put = type(value).__setitem__ if isinstance(value, MutableMapping) else object.__setattr__
    for key, part in news.items():
        put(rebuilt, key, part)
    return rebuilt


def leaves(value: Any, is_wanted: Callable[[Any], bool]) -> list[Any]:
    found = []

    def note(part: Any) -> Any:
        if is_wanted(part):
            found.append(part)
        return part

    replaced(value, note)
    return found


def parts_of(value: Any) -> dict[Any, Any]:
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value))
    if isinstance(value, MutableMapping):
        return dict(value.items())
    if isinstance(value, SimpleNamespace):
        return dict(vars(value))
    if dataclasses.is_dataclass(value) and not callable(value):
        names = [field.name for field in dataclasses.fields(value)]
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return {}
