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

    from .gaps import Gaps
    from .redirection import Redirection

_SIGKILL, _IGNORED_BY_PYTHON = 9, (13, 25)  # SIGPIPE and SIGXFSZ


def main() -> None:
    plan = marshal.loads(family.receive(0))
    libc.prctl(libc.SET_CHILD_SUBREAPER, 1)
    starting, forever = _thread.allocate_lock(), _thread.allocate_lock()
    forever.acquire()
    starting.acquire()
    # Before Landlock confines this thread, since the other has real folders to remove.
    _thread.start_new_thread(_await_the_end, (plan, starting))
    try:
        supervisor = _supervisor(plan)
        pid = _start(plan, supervisor)
    except OSError as error:
        starting.release()
        family.tell("unavailable", str(error))
    else:
        starting.release()
        _supervise(pid, supervisor) if supervisor else _reap(pid)
    family.tell("empty")
    forever.acquire()


def _await_the_end(plan: dict[str, Any], starting: _thread.LockType) -> None:
    is_orphan = not os.read(0, 1)
    try:
        starting.acquire()
        family.kill_descendants()
        for folder in plan["leftovers"] if is_orphan else ():
            family.remove_tree(folder)
    finally:
        os._exit(0)


def _supervisor(plan: dict[str, Any]) -> Redirection | Gaps | None:
    if "uppers" in plan:
        from .redirection import Redirection

        return Redirection(plan)
    if plan.get("as_user"):
        from .gaps import Gaps

        return Gaps()
    return None


def _start(plan: dict[str, Any], supervisor: Redirection | Gaps | None) -> int:
    (wait, go), (closed_by_exec, held) = os.pipe(), os.pipe()
    if not (pid := os.fork()):
        os.close(go)
        if not os.read(wait, 1):
            os._exit(1)
        _become_program(plan, supervisor)
    os.close(held)
    try:
        if supervisor:
            from . import tracer

            tracer.attach(pid)
        family.tell("pid", pid)
        os.write(go, b".")
    finally:
        os.close(go)
    if not supervisor:
        os.read(closed_by_exec, 1)
        family.tell("started")
    return pid


def _become_program(plan: dict[str, Any], supervisor: Redirection | Gaps | None) -> NoReturn:
    reports = os.dup(1)
    try:
        os.setsid()
        if "overlays" in plan:
            from . import mounts

            mounts.enter(plan)
        libc.prctl(libc.SET_PDEATHSIG, _SIGKILL)
        for number in _IGNORED_BY_PYTHON:
            libc.library.signal(number, None)
        for target, source in enumerate((os.open(os.devnull, os.O_RDONLY), *plan["outputs"])):
            os.dup2(source, target)
        for each in set(plan["outputs"]):
            os.close(each)
        if supervisor:
            supervisor.confine()
    except Exception as error:  # noqa: BLE001 (verify reports it)
        family.tell("unavailable", str(error), reports)
        os._exit(1)
    try:
        os.execvpe(plan["command"][0], plan["command"], plan["environment"])
    except (OSError, ValueError) as error:
        family.tell("failed", getattr(error, "errno", errno.EINVAL), reports)
    finally:
        os._exit(1)


def _supervise(program: int, supervisor: Redirection | Gaps) -> None:
    from . import tracer

    try:
        tracer.follow(program, supervisor.handlers)
    except Exception as error:  # noqa: BLE001 (verify reports it)
        is_foreseen = isinstance(error, tracer.RefusalError)
        family.tell("refused", str(error) if is_foreseen else f"of a fault in detsdk, {error!r}")
        # Killed and not interrupted, so that no clean-up of the program's runs.
        family.kill_descendants()
        family.tell("exit", -_SIGKILL)


def _reap(program: int) -> None:
    while True:
        try:
            pid, status = os.wait()
        except ChildProcessError:
            return
        if pid == program:
            family.tell("exit", os.waitstatus_to_exitcode(status))
