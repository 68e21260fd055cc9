"""OpenMP keeps its thread count per thread, so a lock() must reach beyond the calling one."""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from detsdk._core.patches import Patch

_waiting: deque[Callable[[], object]] = deque()


def here_and_in_main_thread(action: Callable[[], object]) -> None:
    """Run `action` now, and in the main thread as soon as that runs Python code again."""
    action()
    if threading.current_thread() is threading.main_thread():
        return
    import ctypes

    _waiting.append(action)
    # A full queue is harmless: the calls already in it run everything that waits.
    ctypes.pythonapi.Py_AddPendingCall(_callback(), None)


def in_new_threads(action: Callable[[], object]) -> Patch:
    """Have each new thread run `action` first. Wrapping `run` would miss subclasses."""

    def wrap(original: Callable[[threading.Thread], None]) -> Callable[[threading.Thread], None]:
        @functools.wraps(original)
        def bootstrap(thread: threading.Thread) -> None:
            try:
                action()
            finally:  # start() waits for this
                original(thread)

        return bootstrap

    return Patch(threading.Thread, "_bootstrap_inner", wrap)


@functools.cache  # the interpreter holds only a raw pointer to it
def _callback() -> Any:
    import ctypes

    def run_waiting(_: object) -> int:
        while _waiting:
            _waiting.popleft()()
        return 0

    return ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(run_waiting)
