"""Changing some modules for a while, now or when they are imported."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator

from detsdk._python.modules import is_loaded
from detsdk._python.patches import Change, ImportHook


class Hooks:
    """The changes that `install` makes to each of these modules."""

    def __init__(
        self, modules: Collection[str], install: Callable[[str], Iterable[Change]]
    ) -> None:
        self._modules, self._install = modules, install
        self._imports = ImportHook(self._around_import)
        self._changes: list[Change] = []

    def start(self) -> None:
        """Make them."""
        self._imports.watch(set(self._modules))
        for module in filter(is_loaded, self._modules):
            self._changes += self._install(module)

    def stop(self) -> None:
        """Undo them."""
        self._imports.watch(())
        while self._changes:
            self._changes.pop().undo()

    @contextlib.contextmanager
    def _around_import(self, module: str) -> Iterator[None]:
        yield
        self._changes += self._install(module)
