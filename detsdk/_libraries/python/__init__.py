"""The interpreter and its standard library, and running an action in its other threads.

OpenMP keeps its thread count per thread, so a lock() must reach beyond the calling one.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from importlib import import_module
from typing import Any

from detsdk._python import thread_basics
from detsdk._python.patches import Patch
from detsdk._random.blocks import current as current_block  # `blocks` is a submodule here

_waiting: deque[Callable[[], object]] = deque()


def here_and_in_main_thread(action: Callable[[], object]) -> None:
    """Run `action` now, and in the main thread as soon as that runs Python code again.

    What a block does for itself stays in its thread.
    """
    action()
    if thread_basics.is_main_thread() or current_block():
        return
    import ctypes

    _waiting.append(action)
    # A full queue is harmless: the calls already in it run everything that waits.
    ctypes.pythonapi.Py_AddPendingCall(_callback(), None)


def in_new_threads(action: Callable[[], object]) -> Patch:
    """Have each new thread run `action` first. Wrapping `run` would miss subclasses."""

    def wrap(original: Callable[[Any], None]) -> Callable[[Any], None]:
        @functools.wraps(original)
        def bootstrap(thread: Any) -> None:
            try:
                action()
            finally:  # start() waits for this
                original(thread)

        return bootstrap

    return Patch(import_module("threading").Thread, "_bootstrap_inner", wrap)


@functools.cache  # the interpreter holds only a raw pointer to it
def _callback() -> Any:
    import ctypes

    def run_waiting(_: object) -> int:
        while _waiting:
            _waiting.popleft()()
        return 0

    return ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(run_waiting)
