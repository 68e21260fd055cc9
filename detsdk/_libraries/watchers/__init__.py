"""The part of each adapter that runs inside a program under `detsdk verify`."""

from __future__ import annotations

from importlib import import_module

from detsdk._contracts.watching import Watcher

#: Each module has a watcher in the file of its name.
MODULES = ("numpy", "torch", "tensorflow", "keras", "tf_keras", "jax", "mxnet", "numba")


def watcher_for(module: str) -> Watcher:
    watcher: Watcher = import_module(f"{__name__}.{module}").WATCHER
    return watcher
