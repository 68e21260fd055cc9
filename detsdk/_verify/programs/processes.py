"""Ending a run's processes, wherever they have gone."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping

import psutil

from detsdk._verify.watch.plan import VARIABLE

_GRACE = 3  # seconds
_CLOCK_SLACK = 2


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """A second Ctrl-C waits until the cleaning up is over."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(
        signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    )
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _members(
    child: subprocess.Popen[bytes], reported: Mapping[int, float], folder: str
) -> set[psutil.Process]:
    """A launcher gives its ranks sessions of their own, and a shell leaves orphans."""
    found, plan = set(), json.dumps(folder)
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):  # it has ended, or is another user's
            process = psutil.Process(pid)
            is_in_session = os.getsid(pid) == child.pid if os.name == "posix" else pid == child.pid
            # A process that began after the report is a stranger with the same number.
            is_reported = pid in reported and process.create_time() <= reported[pid] + _CLOCK_SLACK
            if is_in_session or is_reported or plan in process.environ().get(VARIABLE, ""):
                found |= {process, *process.children(recursive=True)}
    return set(filter(_is_running, found))


def _wait(members: set[psutil.Process], seconds: float) -> set[psutil.Process]:
    deadline = time.monotonic() + seconds
    while (members := set(filter(_is_running, members))) and time.monotonic() < deadline:
        time.sleep(0.01)
    return members


def wait_for_stragglers(
    child: subprocess.Popen[bytes], reported: Mapping[int, float], folder: str
) -> int:
    """How many are still there a while after the program itself has ended."""
    return len(_wait(_members(child, reported, folder), _GRACE))


def end(child: subprocess.Popen[bytes], reported: Mapping[int, float], folder: str) -> None:
    """As Ctrl-C would at first, so that the program removes its own temporary files."""
    members = _members(child, reported, folder)
    for number in signal.SIGINT if os.name == "posix" else signal.SIGTERM, None:
        for each in members:
            with contextlib.suppress(psutil.Error):
                each.send_signal(number) if number else each.kill()
        if members:
            members = _wait(members, _GRACE) | _members(child, reported, folder)
    child.wait()
