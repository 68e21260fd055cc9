"""Wrapping a library's attribute so that locking twice does not wrap it twice."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

_originals: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _function(attribute: Any) -> Any:
    return attribute.fget if isinstance(attribute, property) else attribute


def is_patched(owner: object, name: str) -> bool:
    return _function(getattr(owner, name)) in _originals


class Patch:
    """Replaces `owner.name` by `wrap(original)` at once."""

    def __init__(self, owner: object, name: str, wrap: Callable[[Any], Any]) -> None:
        self._owner, self._name = owner, name
        self._previous = getattr(owner, name)
        original = _originals.get(_function(self._previous), self._previous)
        self._replacement = wrap(original)
        _originals[_function(self._replacement)] = original
        setattr(owner, name, self._replacement)

    def in_place(self) -> bool:
        """True also under another tool's wrapper, which will call ours."""
        current = getattr(self._owner, self._name)
        while current is not None and current is not self._replacement:
            current = getattr(current, "__wrapped__", None)
        return current is not None

    def undo(self) -> None:
        setattr(self._owner, self._name, self._previous)
