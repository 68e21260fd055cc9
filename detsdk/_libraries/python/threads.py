"""Threads and asyncio's tasks take their key from whoever starts them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from detsdk._config.settings import CHILDREN
from detsdk._contracts.controls import Control, PatchControl
from detsdk._python import frames
from detsdk._python.modules import is_user_file, loaded
from detsdk._python.patches import Patch
from detsdk._random import blocks, managed, scopes

_KEY, _BLOCK = "_detsdk_key", "_detsdk_block"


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
                for prepare in blocks.thread_hooks:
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


def controls() -> list[Control]:
    return [
        PatchControl(
            "python.threads",
            "`threading.Thread`",
            lambda: [
                Patch(loaded("threading").Thread, "_bootstrap_inner", _entering),
                Patch(loaded("threading").Thread, "start", _keying),
            ],
            group=CHILDREN,
            waits_for="threading",
        ),
        PatchControl(
            "python.asyncio",
            "the tasks of your own coroutines",
            lambda: [Patch(loaded("asyncio").BaseEventLoop, "create_task", _keying_coroutines)],
            group=CHILDREN,
            waits_for="asyncio",
        ),
    ]
