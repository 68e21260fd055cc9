"""The calls to Linux that Python's `os` lacks."""

from __future__ import annotations

import ctypes
import os

library = ctypes.CDLL(None, use_errno=True)
library.syscall.restype = ctypes.c_long
SET_PDEATHSIG, SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS = 1, 36, 38


def call(name: str, *arguments: object) -> int:
    """Call a C function that returns -1 and sets errno when it fails."""
    wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(library, name)(*wide)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)
