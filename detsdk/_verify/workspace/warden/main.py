"""The warden's life: start the program, report on it, and clear up if `verify` is killed."""

from __future__ import annotations

import _thread
import errno
import marshal
import os

from . import family, libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_SIGKILL, _IGNORED_BY_PYTHON = 9, (13, 25)  # SIGPIPE and SIGXFSZ


def main() -> None:
    plan = marshal.loads(family.receive(0))
    libc.prctl(libc.SET_CHILD_SUBREAPER, 1)
    forked, finished = _thread.allocate_lock(), _thread.allocate_lock()
    finished.acquire()
    with forked:
        _thread.start_new_thread(_await_the_end, (plan, forked))
        closed_by_exec, held = os.pipe()
        if not (pid := os.fork()):
            _become_program(plan)
    os.close(held)
    family.tell("pid", pid)
    os.read(closed_by_exec, 1)
    family.tell("started")
    _reap(pid)
    family.tell("empty")
    finished.acquire()


def _await_the_end(plan: dict[str, Any], forked: _thread.LockType) -> None:
    is_orphan = not os.read(0, 1)
    try:
        with forked:
            family.kill_descendants()
        for folder in plan["leftovers"] if is_orphan else ():
            family.remove_tree(folder)
    finally:
        os._exit(0)


def _become_program(plan: dict[str, Any]) -> NoReturn:
    reports = os.dup(1)
    try:
        os.setsid()
        if "overlays" in plan:
            from . import mounts

            mounts.enter(plan)
        libc.prctl(libc.SET_PDEATHSIG, _SIGKILL)
        for number in _IGNORED_BY_PYTHON:
            libc.library.signal(number, None)
        libc.library.sigsetmask(0)
        for target, source in enumerate((os.open(os.devnull, os.O_RDONLY), *plan["outputs"])):
            os.dup2(source, target)
        for each in set(plan["outputs"]):
            os.close(each)
    except Exception as error:  # noqa: BLE001 (verify reports it)
        family.tell("unavailable", str(error), reports)
        os._exit(1)
    try:
        os.execvpe(plan["command"][0], plan["command"], plan["environment"])
    except (OSError, ValueError) as error:
        family.tell("failed", getattr(error, "errno", errno.EINVAL), reports)
    finally:
        os._exit(1)


def _reap(program: int) -> None:
    while True:
        try:
            pid, status = os.wait()
        except ChildProcessError:
            return
        if pid == program:
            family.tell("exit", os.waitstatus_to_exitcode(status))
