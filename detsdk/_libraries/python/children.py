"""Processes, threads and asyncio's tasks take their key from whoever starts them."""

from __future__ import annotations

import functools
import os
import random  # noqa: F401  # its own fork handler must be registered before ours
import sys
from collections.abc import Callable
from typing import Any

from detsdk._python import frames, thread_basics
from detsdk._python.modules import is_user_file, loaded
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
FORKS = Switch()
_KEY, _BLOCK = "_detsdk_key", "_detsdk_block"


class _Forking(thread_basics.local):
    key: Key | None = None


_forking = _Forking()


def _before_fork() -> None:
    _forking.key = None
    if FORKS.in_place() and (asker := scopes.site(*_PLUMBING)).module != "subprocess":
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


def patch_spawn(module: str) -> list[Patch]:
    return [Patch(loaded(module), "get_preparation_data", _bequeathing)]


def _keying(original: Callable[[Any], None]) -> Callable[[Any], None]:
    @functools.wraps(original)
    def start(self: Any) -> None:
        if key := scopes.next_key("thread", scopes.site("threading")):
            vars(self)[_KEY] = key
        # A library's thread, such as a pool's, goes on to work for others.
        if (block := blocks.current()) and frames.is_called_by_user():
            vars(self)[_BLOCK] = block
        original(self)

    return start


def _entering(original: Callable[[Any], None]) -> Callable[[Any], None]:
    @functools.wraps(original)
    def bootstrap(self: Any) -> None:
        block = vars(self).pop(_BLOCK, None)
        try:
            if block is not None:
                blocks.switch_to(block)
                for prepare in list(blocks.thread_hooks.values()):
                    prepare()
            if key := vars(self).pop(_KEY, None):
                scopes.enter_thread(key)
                managed.reseed(key, [each for each in managed.others(()) if each.per_thread])
        finally:  # start() waits for this
            original(self)

    return bootstrap


def _keying_coroutines(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def create_task(self: Any, coro: Any, *args: Any, **kwargs: Any) -> Any:
        task = original(self, coro, *args, **kwargs)
        code = getattr(coro, "cr_code", None)
        # A library's tasks come and go with its traffic, and a notebook runs its cells in some.
        if code is None or not is_user_file(code.co_filename):
            return task
        if key := scopes.next_key(f"coroutine {code.co_name}", scopes.site("asyncio")):
            scopes.coroutines[task] = scopes.Scope(str(key))
        return task

    return create_task


def patch_threads() -> list[Patch]:
    thread = loaded("threading").Thread
    return [Patch(thread, "_bootstrap_inner", _entering), Patch(thread, "start", _keying)]


def patch_tasks() -> list[Patch]:
    return [Patch(loaded("asyncio").BaseEventLoop, "create_task", _keying_coroutines)]
