"""What detsdk needs of `threading`, without importing it.

A child is locked as it starts, and the thread that first imports `threading` matters to Python.
"""

from __future__ import annotations

import sys
from _thread import get_ident
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threading import RLock, local
else:
    from _thread import RLock
    from _thread import _local as local

__all__ = ["RLock", "get_ident", "is_main_thread", "local", "thread_name"]


def is_main_thread() -> bool:
    main_thread = getattr(sys.modules.get("threading"), "main_thread", None)
    return main_thread is None or bool(main_thread().ident == get_ident())


def thread_name() -> str:
    """Return the calling thread's name, which is empty in a native library's thread."""
    thread = getattr(sys.modules.get("threading"), "_active", {}).get(get_ident())
    return "" if thread is None or type(thread).__name__ == "_DummyThread" else str(thread.name)
