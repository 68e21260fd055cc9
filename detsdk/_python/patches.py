"""Stepping between a program and a library: around its attributes, and around its import."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import weakref
from _thread import get_ident
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Protocol

from detsdk._python.modules import is_user_file

Wrap = Callable[[Any], Any]
_Parts = tuple[Any, dict[str, Wrap]]  # the original, and what is wrapped around it, by purpose

_made_of: weakref.WeakKeyDictionary[Any, _Parts] = weakref.WeakKeyDictionary()


class Change(Protocol):
    """Something done to a library, which can be checked and taken back."""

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

    Patches with different `wrap` functions stack, and can be undone in any order. One with the
    same function replaces the earlier, so that locking twice does not wrap twice.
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

    def _stack(self) -> Iterator[_Parts]:
        """Yield our wrappers, also those under another tool's, which will call them."""
        current = _function(self._get())
        while current is not None:
            if current in _made_of:
                yield _made_of[current]
            current = getattr(current, "__wrapped__", None)

    def in_place(self) -> bool:
        return any(wraps.get(self._purpose) is self._wrap for _, wraps in self._stack())

    def undo(self) -> None:
        original, earlier = self._found
        wraps = dict(next((each for base, each in self._stack() if base is original), earlier))
        if self._purpose in earlier:  # it keeps its place among the others
            wraps[self._purpose] = earlier[self._purpose]
        else:
            wraps.pop(self._purpose, None)
        self._build(original, wraps)
        if self._is_inherited and not wraps:
            delattr(self._owner, self._name)


class PatchWithAliases(Patch):
    """A patch that also reaches `from module import name` in modules that have already run."""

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
    """A patch of a method of a type written in C, which refuses assignment.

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


class LateModule:
    """Stands for a module of detsdk's that most programs never need, and imports it when one does.

    It also does so before a fork, whose child would wait for ever if another thread was importing
    the module, and at exit, since the finalizers that run after that can import nothing.
    So the module's top may import only those standard modules that lock() has loaded: any other
    would be looked for on the program's path, whatever that holds by then.
    """

    def __init__(self, load: Callable[[], ModuleType]) -> None:
        self._load = functools.cache(load)
        atexit.register(self._load)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._load)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # as tools ask of everything that they find in a module
            raise AttributeError(name)
        return getattr(self._load(), name)


class ImportHook:
    """A finder that leaves the finding to the others and wraps the loader that they return."""

    def __init__(self, around: Callable[[str], AbstractContextManager[None]]) -> None:
        self._around = around
        self._modules: Collection[str] = ()
        # Other tools' finders ask sys.meta_path too, and cv2 imports itself again while it loads.
        self._busy: set[tuple[int, str]] = set()

    def watch(self, modules: Collection[str]) -> None:
        self._modules = modules
        others = [finder for finder in sys.meta_path if finder is not self]
        sys.meta_path[:] = [self, *others] if modules else others

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        key = (get_ident(), name)
        if name not in self._modules or key in self._busy or target is not None:
            return None
        self._busy.add(key)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
        finally:
            self._busy.discard(key)
        if spec is not None and spec.has_location and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def execute(self, loader: Any, module: ModuleType) -> None:
        key = (get_ident(), module.__name__)
        self._busy.add(key)
        try:
            with self._around(module.__name__):
                loader.exec_module(module)
        finally:
            self._busy.discard(key)


class _Loader:
    def __init__(self, loader: Any, hook: ImportHook) -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        # Leave no trace: pkg_resources and others look at the loader's type.
        if module.__spec__ is not None and module.__spec__.loader is vars(module)["__loader__"]:
            module.__spec__.loader = module.__loader__ = self._loader
        self._hook.execute(self._loader, module)
