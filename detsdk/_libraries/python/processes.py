"""Forked and spawned children take their key from their parent."""

from __future__ import annotations

import functools
import os
import random  # noqa: F401  # its own fork handler must be registered before ours
import sys
from collections.abc import Callable
from typing import Any

from detsdk._config.settings import CHILDREN
from detsdk._contracts.controls import Control, PatchControl
from detsdk._python import thread_basics
from detsdk._python.modules import loaded
from detsdk._python.patches import Patch, Switch
from detsdk._random import blocks, lock_state, managed, pool_tasks, scopes
from detsdk._random.keys import Key

# Not the pools: they must count their workers apart from the program's own children.
_PLUMBING = [
    f"{package}.{module}"
    for package in ("multiprocessing", "multiprocess")
    for module in (
        *("process", "context", "popen_fork", "popen_forkserver"),
        *("popen_spawn_posix", "popen_spawn_win32"),
    )
]
_FORKS = Switch()


class _Forking(thread_basics.local):
    key: Key | None = None


_forking = _Forking()


def _before_fork() -> None:
    _forking.key = None
    if _FORKS.in_place() and (asker := scopes.site(*_PLUMBING)).module != "subprocess":
        _forking.key = scopes.next_key("process", asker)
        for stream in managed.others(()):
            stream.before_fork()


def _in_forked_child() -> None:
    pool_tasks.forget_worker()
    if (key := _forking.key) is None:
        return
    scopes.begin(scopes.ProcessScope(str(key), key))
    for stream in managed.others(()):
        stream.after_fork()
        if blocks.current():  # the marks are the process's, and the generators are the block's
            stream.set_explicit(False)
    managed.reseed(key, managed.others(each for each in managed.explicit() if each.is_inherited))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)


def fork_control() -> Control:
    summary = "children of `os.fork`, also through `multiprocessing`"
    return PatchControl("python.fork", summary, _FORKS.turn_on, group=CHILDREN)


class _LocksWhenUnpickled:
    """The child unpickles it first of all, before it has the parent's `sys.path`."""

    def __init__(self, key: Key | None) -> None:
        self._names = {"path": list(sys.path), "legacy": lock_state.child_config(key)}

    def __reduce__(self) -> tuple[Any, ...]:
        heir = lock_state.HEIR
        return exec, (
            f"import sys; sys.path = path; import {heir}; {heir}.adopt(legacy)",
            self._names,
        )


def _bequeathing(original: Callable[[str], dict[str, Any]]) -> Callable[[str], dict[str, Any]]:
    @functools.wraps(original)
    def get_preparation_data(name: str) -> dict[str, Any]:
        data = original(name)
        key = scopes.next_key("process", scopes.site(*_PLUMBING))
        return {"detsdk": _LocksWhenUnpickled(key), **data}

    return get_preparation_data


def spawn_control(library: str, package: str) -> Control:
    module = f"{package}.spawn"
    return PatchControl(
        f"{library}.spawn",
        f"`{package}`'s spawn and forkserver children",
        lambda: [Patch(loaded(module), "get_preparation_data", _bequeathing)],
        group=CHILDREN,
        waits_for=module,
    )
