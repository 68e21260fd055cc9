"""Reporting drift, and what portable mode has not covered, when the process ends."""

from __future__ import annotations

import atexit
import functools
import os
import sys

from detsdk._libraries.python import commands
from detsdk._lock import children, wording
from detsdk._lock.engine import ENGINE
from detsdk._python.frames import Place, users_place
from detsdk._random import lock_state
from detsdk._random.event_log import EVENT_LOG


@functools.cache
def check_at_exit() -> None:
    atexit.register(_check, os.getpid(), users_place())


def _check(locked_process: int, first_lock: Place) -> None:
    layer = ENGINE.top
    if layer is None or os.getpid() != locked_process:
        return
    gaps = ENGINE.portability_gaps(layer)
    if gaps:
        EVENT_LOG.send(not_portable=list(gaps))
    if children.is_heir() and not (children.is_worker() or children.runs_users_script()):
        return  # a tool, whose settings are not the user's to change
    problems = ENGINE.problems(layer.active_slots())
    if layer.withholds_seeds and not children.is_worker() and children.runs_users_script():
        problems.append(children.NOT_SEEDED)
    if problems:
        EVENT_LOG.send(problems=problems)
    problems += [*commands.settle(), *wording.of_gaps(gaps)]
    if layer.settings.strict and (all_told := [*problems, *EVENT_LOG.problems()]):
        for text, code in dict.fromkeys(all_told):
            print(f"detsdk: error: {text} [{code}]", file=sys.stderr)
        _fail_after_shutdown()
    else:
        lock_state.warn_once(*problems, place=first_lock)


def _fail_after_shutdown() -> None:
    """Python ignores what an exit handler raises, and os._exit() here would lose unflushed files.

    So have the C library call _exit(1), once the interpreter has finished.
    """
    import ctypes

    if os.name == "posix":
        libc = ctypes.CDLL(None)
        if register := getattr(libc, "__cxa_atexit", None):
            register(libc._exit, ctypes.c_void_p(1), None)
