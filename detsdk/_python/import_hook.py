"""Running code around the import of certain modules."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from detsdk._python import thread_basics

Around = Callable[[str], AbstractContextManager[None]]


class ImportHook:
    """A finder that leaves the finding to the others and wraps the loader that they return."""

    def __init__(self, around: Around) -> None:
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
        key = (thread_basics.get_ident(), name)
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
        key = (thread_basics.get_ident(), module.__name__)
        self._busy.add(key)
        try:
            with self._around(module.__name__):
                loader.exec_module(module)
        finally:
            self._busy.discard(key)


class _Loader:
    def __init__(self, loader: Any, watcher: ImportHook) -> None:
        self._loader, self._watcher = loader, watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        # Leave no trace: pkg_resources and others look at the loader's type.
        if module.__spec__ is not None and module.__spec__.loader is vars(module)["__loader__"]:
            module.__spec__.loader = module.__loader__ = self._loader
        self._watcher.execute(self._loader, module)
