"""Reporting drift, and what portable mode has not covered, when the process ends."""

from __future__ import annotations

import atexit
import functools
import os
import sys

from detsdk._core import warn
from detsdk._core.ledger import LEDGER
from detsdk._core.usage import Place, users_place
from detsdk._libraries.python import strays
from detsdk._lock import children, complaints
from detsdk._lock.engine import ENGINE


@functools.cache
def check_at_exit() -> None:
    atexit.register(_check, os.getpid(), users_place())


def _check(locked_process: int, first_lock: Place) -> None:
    layer = ENGINE.top
    if layer is None or os.getpid() != locked_process:
        return
    gaps = ENGINE.portability_gaps(layer)
    if gaps:
        LEDGER.send(not_portable=list(gaps))
    if children.is_heir() and not (children.is_worker() or children.runs_users_script()):
        return  # a tool, whose settings are not the user's to change
    problems = ENGINE.problems(layer.active_slots())
    if layer.withholds_seeds and not children.is_worker() and children.runs_users_script():
        problems.append(children.NOT_SEEDED)
    if problems:
        LEDGER.send(problems=problems)
    problems += [*strays.settle(), *complaints.of_gaps(gaps)]
    if layer.settings.strict and (all_told := [*problems, *LEDGER.values("problems")]):
        print("detsdk: error:", *dict.fromkeys(all_told), file=sys.stderr)
        _fail_after_shutdown()
    else:
        warn.warn_once(problems, first_lock)


def _fail_after_shutdown() -> None:
    """Python ignores what an exit handler raises, and os._exit() here would lose unflushed files.

    So have the C library call _exit(1), once the interpreter has finished.
    """
    import ctypes

    if os.name == "posix":
        libc = ctypes.CDLL(None)
        if register := getattr(libc, "__cxa_atexit", None):
            register(libc._exit, ctypes.c_void_p(1), None)
