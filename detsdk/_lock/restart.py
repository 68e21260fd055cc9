"""Restarting the interpreter to fix hash order, where nobody could tell that it happened."""

from __future__ import annotations

import os
import sys
from types import FrameType

from detsdk._core.variables import export, saved_variable
from detsdk._libraries.python.hash_order import HASH_SEED


def restart_if_invisible(caller: FrameType) -> None:
    """Returns only if the interpreter was not restarted; the hash-order control then says so."""
    # The variable is set after a restart, so there is never a second one.
    if os.environ.get(HASH_SEED) or not _can_restart() or not _is_plain_script(caller):
        return
    from detsdk._lock.first_line import lock_comes_first

    if not lock_comes_first(sys.modules["__main__"]):
        return
    undo = saved_variable(HASH_SEED)
    export(HASH_SEED, "0")
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    try:
        os.execv(sys.executable, [sys.executable, *vars(sys)["orig_argv"][1:]])
    except OSError:
        undo()


def _can_restart() -> bool:
    flags = sys.flags
    monitoring = getattr(sys, "monitoring", None)
    return (
        os.name == "posix"
        and hasattr(sys, "orig_argv")
        and bool(sys.executable and flags.hash_randomization)
        and not (flags.ignore_environment or flags.inspect or getattr(sys, "frozen", False))
        and len(sys._current_frames()) == 1
        and not (sys.gettrace() or sys.getprofile())
        and not (monitoring and any(monitoring.get_tool(tool) for tool in range(6)))
    )


def _is_plain_script(caller: FrameType) -> bool:
    """Debuggers and profilers also name the script __main__, but they are on the stack below it."""
    main = sys.modules.get("__main__")
    if main is None or caller.f_globals is not vars(main) or caller.f_locals is not vars(main):
        return False
    below = caller.f_back
    while below is not None:
        if below.f_globals.get("__name__") != "runpy":
            return False
        below = below.f_back
    path = vars(main).get("__file__", "")
    # /dev/stdin can be a regular file that has already been read.
    return os.path.isfile(path) and not path.startswith(("/dev/fd/", "/dev/stdin", "/proc/"))
