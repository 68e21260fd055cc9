"""Starting detsdk's own children, waiting for them, and ending them with all that they started."""

from __future__ import annotations

import contextlib
import inspect
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from detsdk._system import (
    MARK_VARIABLE,
    PARENT_VARIABLE,
    SEEDED_VARIABLE,
    STARTUP_FOLDER,
    exported_variables,
)
from detsdk.errors import DetsdkError

if TYPE_CHECKING:
    import psutil

_GRACE, _PATIENCE = 3, 30  # seconds after SIGINT, and after SIGKILL
_QUICK_POLL, _POLL = 0.005, 0.05  # seconds
_KEPT_BYTES, _SHOWN_BYTES = 1_000_000, 20_000


class ProcessTree(ABC):
    """A command, and every process that it has started."""

    pid: int

    @abstractmethod
    def wait(self, seconds: float) -> int | None:
        """The command's exit status as `Popen` gives it, or None if it is still running."""

    @abstractmethod
    def alive(self) -> list[int]:
        """The ids of the processes that are running."""

    @abstractmethod
    def close(self) -> None:
        """End what is left, and free what the tree holds."""

    def refusal(self) -> str | None:
        """Why a supervisor has killed the tree, if one has."""
        return None

    def command_lines(self) -> list[str]:
        """The command line of each process that is running."""
        import psutil

        lines = []
        for pid in self.alive():
            try:
                process = psutil.Process(pid)
                lines.append(" ".join(process.cmdline()) or process.name())
            except psutil.Error:  # it may have left a child, so it counts until the next look
                lines.append(f"process {pid}")
        return lines

    def end(self, *, gently: bool = True) -> None:
        """Kill every process; if `gently`, only after a Ctrl-C has had some seconds to work."""
        if gently and os.name == "posix" and self._send(signal.SIGINT, signal.SIGCONT):
            deadline = time.monotonic() + _GRACE
            while self.alive() and time.monotonic() < deadline:
                time.sleep(_QUICK_POLL)
        deadline = time.monotonic() + _PATIENCE
        while left := self._send(getattr(signal, "SIGKILL", signal.SIGTERM)):
            if time.monotonic() > deadline:
                message = f"These processes could not be ended: {left}. End them yourself."
                raise DetsdkError(message, code="process-not-ended")
            time.sleep(_QUICK_POLL)

    def _send(self, *numbers: int) -> list[int]:
        for pid in (alive := self.alive()):
            for number in numbers:
                with contextlib.suppress(OSError):  # it has just ended
                    os.kill(pid, number)
        return alive


class Child(ProcessTree):
    """A tree whose members are known by their session, their parent or a variable."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        stdout: IO[bytes],
        stderr: IO[bytes],
        folder: str | None = None,
    ) -> None:
        self._mark = os.urandom(16).hex()
        self._popen = start(
            command,
            cwd=folder,
            env={**environment, MARK_VARIABLE: self._mark},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
        self.pid = self._popen.pid
        self._known: set[psutil.Process] = set()

    def wait(self, seconds: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(seconds)
        return self._popen.returncode

    def alive(self) -> list[int]:
        import psutil

        running = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):  # it has ended, or is another user's
                if process.status() != psutil.STATUS_ZOMBIE and self._is_member(process):
                    self._known.add(process)
                    running.append(process.pid)
        return running

    def _is_member(self, process: psutil.Process) -> bool:
        return (
            (process.pid == self.pid and self._popen.returncode is None)
            or process in self._known
            or process.parent() in self._known
            or (os.name == "posix" and os.getsid(process.pid) == self.pid)
            or process.environ().get(MARK_VARIABLE) == self._mark
        )

    def close(self) -> None:
        """A command that has ended by itself is spared the search through all processes."""
        if self._popen.poll() is None:
            self.end(gently=False)
        if os.name == "posix":
            with contextlib.suppress(ProcessLookupError, PermissionError):  # all have ended
                os.killpg(self.pid, signal.SIGKILL)
        self._popen.wait()


def start(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """A `Popen` in a session of its own, to which a lock in this process hands nothing down."""
    process: subprocess.Popen[bytes] = object.__new__(subprocess.Popen)
    inspect.unwrap(subprocess.Popen.__init__)(process, command, start_new_session=True, **options)
    return process


def wait_for(
    wait: Callable[[float], int | None], seconds: float | None, on_poll: Callable[[], object]
) -> int | None:
    """The exit status, or None once `seconds` have passed or `on_poll` has returned True."""
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    while True:
        status = wait(_POLL)
        if on_poll() is True or status is not None or time.monotonic() > deadline:
            return status


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """A block of cleaning up, for whose end a second Ctrl-C waits."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    blocked = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@dataclass(frozen=True)
class Job:
    """A command to run to its end, within a time limit."""

    command: Sequence[str]
    seconds: float
    label: str = ""
    #: Gives it a folder of its own to work in, and for what libraries cache.
    is_confined: bool = True
    #: Added to its environment.
    variables: Mapping[str, str] = field(default_factory=dict)
    #: Its whole environment, in place of the user's own.
    environment: Mapping[str, str] | None = None


@dataclass(frozen=True)
class ProcessResult:
    """How a job has ended. A crash or a hang is a result, not an exception."""

    stdout: str
    stderr: str
    #: What went wrong, to follow a subject: "was killed by SIGILL".
    failure: str | None


def run(job: Job) -> ProcessResult:
    """The result of one job."""
    return run_all([job])[0]


def run_all(
    jobs: Sequence[Job],
    workers: int = 1,
    on_start: Callable[[str], None] | None = None,
    meanwhile: Callable[[], None] | None = None,
) -> list[ProcessResult]:
    """The results of the jobs, in their order. An interruption leaves no child and no file.

    `meanwhile` is called once, while the first jobs run.
    """
    results: dict[int, ProcessResult] = {}
    waiting = list(enumerate(jobs))
    running: dict[int, _RunningJob] = {}
    with tempfile.TemporaryDirectory(prefix="detsdk-") as folder:
        try:
            while waiting or running or meanwhile:
                while waiting and len(running) < workers:
                    number, job = waiting.pop(0)
                    if on_start:
                        on_start(f"{number + 1} of {len(jobs)}, {job.label}")
                    running[number] = _RunningJob(job, Path(folder, str(number)))
                if meanwhile:
                    meanwhile()
                    meanwhile = None
                time.sleep(_QUICK_POLL)
                for number in [number for number, each in running.items() if each.is_over()]:
                    results[number] = running[number].result()
                    del running[number]
        finally:
            with undisturbed():
                for each in running.values():
                    each.child.close()
    return [results[number] for number in range(len(jobs))]


class _RunningJob:
    def __init__(self, job: Job, folder: Path) -> None:
        self._job, self._folder = job, folder
        (work := folder / "work").mkdir(parents=True)
        own = {**unlocked_environment(), "ORT_DISABLE_TELEMETRY": "1"}
        places = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(work)) if job.is_confined else {}
        variables = {**(job.environment or own), **places, **job.variables}
        # Files and not pipes, which a grandchild could hold open.
        with (folder / "out").open("wb") as out, (folder / "err").open("wb") as err:
            self.child = Child(job.command, variables, out, err, places.get("TMP"))
        self._deadline = time.monotonic() + job.seconds

    def is_over(self) -> bool:
        return self.child.wait(0) is not None or time.monotonic() > self._deadline

    def result(self) -> ProcessResult:
        status = self.child.wait(0)
        self.child.close()
        stderr, failure = self._ends("err"), None
        if status is None:
            failure = f"did not finish in {self._job.seconds:g} s"
        elif status:
            last_line = [line[:300] for line in stderr.strip().splitlines()[-1:]]
            failure = ": ".join([describe_exit(status), *last_line])
        return ProcessResult(self._ends("out"), stderr, failure)

    def _ends(self, name: str) -> str:
        """All of a stream, or of a flood the beginning and the end."""
        with (self._folder / name).open("rb") as file:
            beginning = file.read(_KEPT_BYTES)
            file.seek(max(len(beginning), file.seek(0, os.SEEK_END) - _KEPT_BYTES))
            return (beginning + file.read()).decode(errors="replace")


def unlocked_environment() -> dict[str, str]:
    """The user's own environment, without what a lock in this process has added."""
    dropped = {PARENT_VARIABLE, SEEDED_VARIABLE, *exported_variables()}
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    if "PYTHONPATH" in kept:
        path = [each for each in kept["PYTHONPATH"].split(os.pathsep) if each != STARTUP_FOLDER]
        kept["PYTHONPATH"] = os.pathsep.join(path)
    return kept


def command_to_call(function: Callable[..., object], *arguments: str) -> list[str]:
    """A command in which a new Python calls a module's function, with this one's `sys.path`."""
    path = [os.path.abspath(each) for each in sys.path]
    code = (
        f"import sys; sys.path[:] = {path!r}; "
        f"from {function.__module__} import {function.__name__} as main; main(*sys.argv[1:])"
    )
    return [sys.executable, "-c", code, *arguments]


def stderr_tail(output: IO[bytes]) -> str:
    """The end of a child's output, as much as is worth showing with an error."""
    output.seek(max(0, output.seek(0, os.SEEK_END) - _SHOWN_BYTES))
    return output.read().decode(errors="replace")


def describe_exit(status: int) -> str:
    """An exit status in words that follow a subject."""
    if status >= 0:
        return f"ended with exit status {status}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
