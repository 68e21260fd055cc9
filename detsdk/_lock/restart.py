"""Restarting the interpreter to fix hash order, where nobody could tell that it happened.

All that is imported before a restart is imported twice, so this needs only what Python starts with.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

_HASH_SEED = "PYTHONHASHSEED"
_is_forbidden = False


def forbid() -> None:
    global _is_forbidden
    _is_forbidden = True


def importer_of(module: FrameType) -> FrameType:
    frame = module.f_back or module
    while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame


def unless_skipped(caller: FrameType, skip: object) -> None:
    """Before the options are read. Where `skip` may say no, the restart waits until they are."""
    if _is_forbidden or os.environ.get(_HASH_SEED):
        return
    names = f"{skip} {os.environ.get('DETSDK_SKIP')}"
    is_readable = skip is None or type(skip) in (str, list, tuple, set)
    if is_readable and "hash-order" not in names and "python" not in names and not _project_skips():
        if_invisible(caller)


def _project_skips() -> bool:
    """Whether a pyproject.toml may."""
    try:
        folder, below = os.getcwd(), None
        while folder != below:
            if os.path.isfile(path := os.path.join(folder, "pyproject.toml")):
                with open(path, "rb") as file:
                    text = file.read(1 << 20).replace(b"\0", b"")  # as in UTF-16
                if b"detsdk" in text and b"skip" in text:
                    return True
            folder, below = os.path.dirname(folder), folder
    except OSError:  # reading the options reports it
        return True
    return False


def if_invisible(caller: FrameType) -> None:
    """Returns only if the interpreter was not restarted; the hash-order control then says so."""
    # The variable is set after a restart, so there is never a second one.
    if _is_forbidden or os.environ.get(_HASH_SEED):
        return
    forbid()
    if not (_can_restart() and _is_plain_script(caller)):
        return
    from detsdk._lock.restart_safety import lock_comes_first
    from detsdk._system.environ import environment_with

    if not lock_comes_first(sys.modules["__main__"]):
        return
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    command = [sys.executable, *vars(sys)["orig_argv"][1:]]
    try:
        os.execve(sys.executable, command, environment_with(_HASH_SEED, "0"))
    except OSError:
        return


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
