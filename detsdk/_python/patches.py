"""Wrapping a library's attribute so that locking twice does not wrap it twice."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, Protocol

from detsdk._python.modules import is_user_file

Wrap = Callable[[Any], Any]
_Parts = tuple[Any, dict[str, Wrap]]  # the original, and what is wrapped around it, by purpose

_made_of: weakref.WeakKeyDictionary[Any, _Parts] = weakref.WeakKeyDictionary()


class Change(Protocol):
    def in_place(self) -> bool: ...
    def undo(self) -> None: ...


def _function(attribute: Any) -> Any:
    if isinstance(attribute, classmethod):
        return attribute.__func__
    return attribute.fget if isinstance(attribute, property) else attribute


def is_patched(owner: object, name: str) -> bool:
    return _function(getattr(owner, name)) in _made_of


class Patch:
    """Replaces `owner.name` by `wrap(original)` at once.

    Patches with different `wrap` functions stack, and can be undone in any order.
    """

    def __init__(self, owner: object, name: str, wrap: Wrap) -> None:
        self._owner, self._name, self._wrap = owner, name, wrap
        self._purpose = f"{wrap.__module__}.{wrap.__qualname__}"
        self._is_inherited = isinstance(owner, type) and name not in vars(owner)
        present = self._get()
        is_ours = _function(present) in _made_of
        original, wraps = _made_of[_function(present)] if is_ours else (present, {})
        self._found = original, wraps
        self._build(original, {**wraps, self._purpose: wrap})

    def _get(self) -> Any:
        own = vars(self._owner)
        return own[self._name] if self._name in own else getattr(self._owner, self._name)

    def _set(self, value: Any) -> None:
        setattr(self._owner, self._name, value)

    def _build(self, original: Any, wraps: dict[str, Wrap]) -> None:
        replacement = original
        for wrap in wraps.values():
            replacement = wrap(replacement)
        if wraps:
            _made_of[_function(replacement)] = original, wraps
        self._set(replacement)

    def _layers(self) -> Iterator[_Parts]:
        """Ours, also under another tool's wrapper, which will call it."""
        current = _function(self._get())
        while current is not None:
            if current in _made_of:
                yield _made_of[current]
            current = getattr(current, "__wrapped__", None)

    def in_place(self) -> bool:
        return any(wraps.get(self._purpose) is self._wrap for _, wraps in self._layers())

    def undo(self) -> None:
        original, earlier = self._found
        wraps = dict(next((each for base, each in self._layers() if base is original), earlier))
        wraps.pop(self._purpose, None)
        if self._purpose in earlier:
            wraps[self._purpose] = earlier[self._purpose]
        self._build(original, wraps)
        if self._is_inherited and not wraps:
            delattr(self._owner, self._name)


class PatchWithAliases(Patch):
    """Also reaches `from module import name` in the modules that have already run."""

    #: Modules whose classes keep the function as an attribute.
    holders: tuple[str, ...] = ()

    def _set(self, value: Any) -> None:
        old = self._get()
        super()._set(value)
        for name, module in list(sys.modules.items()):
            # vars() of a lazy module would load it.
            if type(module) is ModuleType and name not in sys.builtin_module_names:
                self._rebind(name, vars(module), old, value)

    def _rebind(self, module: str, namespace: dict[str, Any], old: Any, new: Any) -> None:
        path = namespace.get("__file__")
        is_users = module == "__main__" or (isinstance(path, str) and is_user_file(path))
        for name in list(namespace) if is_users else [self._name]:
            if namespace.get(name) is old:
                namespace[name] = new
        for kind in list(namespace.values()) if module in self.holders else ():
            is_held = isinstance(kind, type) and self._name in vars(kind)
            if is_held and getattr(kind, self._name) is old:
                setattr(kind, self._name, new)


class NativeTypePatch(Patch):
    """For a method of a type written in C, which refuses assignment.

    A subclass in its place would miss existing objects, and fail every `type(x) is` test.
    """

    def _set(self, value: Any) -> None:
        import ctypes
        import gc

        [attributes] = gc.get_referents(vars(self._owner))
        old, attributes[self._name] = attributes[self._name], value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(self._owner))
        del old  # the type's cache pointed at it until now


class Switch:
    """Turns on a hook that cannot be taken out again, such as a fork handler."""

    def __init__(self) -> None:
        self._is_on = False

    def turn_on(self) -> list[Change]:
        self._is_on = True
        return [self]

    def in_place(self) -> bool:
        return self._is_on

    def undo(self) -> None:
        self._is_on = False


class StandIn:
    """Is called in place of a function, and passes for it with numba, torch.compile and pickle."""

    def __init__(self, function: Any) -> None:
        self.__wrapped__ = function

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("__wrapped__"), name)

    def __eq__(self, other: object) -> bool:
        theirs = other.__wrapped__ if isinstance(other, StandIn) else other
        return bool(self.__wrapped__ == theirs)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__reduce__()


class Reversible:
    """A change that has been made, and that nothing else disturbs."""

    def __init__(self, undo: Callable[[], object]) -> None:
        self._undo = undo

    def in_place(self) -> bool:
        return True

    def undo(self) -> None:
        self._undo()
