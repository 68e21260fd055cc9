"""Starting a run's processes, waiting for them and ending them, wherever they have gone."""

from __future__ import annotations

import contextlib
import marshal
import os
import select
import signal
import subprocess
import sys
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import psutil

from detsdk._workspace.warden import family
from detsdk.errors import DetsdkError

_GRACE, _PATIENCE = 3, 30  # seconds after SIGINT, and after SIGKILL
_MARK = "_DETSDK_RUN"
# As a package of its own, the warden starts without importing detsdk.
_WARDEN = "import sys; sys.path.append(sys.argv[1]); from warden.main import main; main()"


class UnavailableError(DetsdkError):
    """This system does not allow a kind of protection."""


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


class Processes(ABC):
    """A program and all that it started."""

    pid: int

    @abstractmethod
    def wait(self, seconds: float) -> int | None: ...

    @abstractmethod
    def alive(self) -> list[int]: ...

    @abstractmethod
    def close(self) -> None: ...

    def refusal(self) -> str | None:
        return None

    def command_lines(self) -> list[str]:
        lines = []
        for pid in self.alive():
            try:
                process = psutil.Process(pid)
                lines.append(" ".join(process.cmdline()) or process.name())
            except psutil.Error:  # it may have left a child, so it counts until the next look
                lines.append(f"process {pid}")
        return lines

    def end(self) -> None:
        if os.name == "posix" and self._send(signal.SIGINT, signal.SIGCONT):
            deadline = time.monotonic() + _GRACE
            while self.alive() and time.monotonic() < deadline:
                time.sleep(0.005)
        deadline = time.monotonic() + _PATIENCE
        while left := self._send(getattr(signal, "SIGKILL", signal.SIGTERM)):
            if time.monotonic() > deadline:
                raise DetsdkError(f"These processes of the run could not be ended: {left}.")
            time.sleep(0.005)

    def _send(self, *numbers: int) -> list[int]:
        for pid in (alive := self.alive()):
            for number in numbers:
                with contextlib.suppress(OSError):  # it has just ended
                    os.kill(pid, number)
        return alive


class Warded(Processes):
    """On Linux, the descendants of a warden, which adopts orphans and outlives `verify`."""

    def __init__(self, plan: Mapping[str, Any], stdout: IO[bytes], stderr: IO[bytes]) -> None:
        self._news: dict[str, Any] = {}
        outputs = stdout.fileno(), stderr.fileno()
        options = "-ISWignore", f"-Xutf8={sys.flags.utf8_mode}"  # so that paths mean the same
        self._warden = subprocess.Popen(
            [sys.executable, *options, "-c", _WARDEN, os.path.dirname(__file__)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=outputs,
            start_new_session=True,
        )
        assert self._warden.stdin
        assert self._warden.stdout
        self._orders, self._reports = self._warden.stdin, self._warden.stdout
        self._poll = select.poll()
        self._poll.register(self._reports, select.POLLIN)
        try:
            family.send(self._orders.fileno(), _encoded({**plan, "outputs": outputs}))
            while "started" not in self._news and "empty" not in self._news:
                self._listen(None)
            if "unavailable" in self._news:
                raise UnavailableError(self._news["unavailable"])
            if number := self._news.get("failed"):
                raise OSError(number, os.strerror(number), plan["command"][0])
        except BaseException:
            self.close()
            raise
        self.pid = self._news["pid"]

    def wait(self, seconds: float) -> int | None:
        deadline = time.monotonic() + seconds
        while "exit" not in self._news and self._listen(max(0, deadline - time.monotonic())):
            pass
        return self._news.get("exit")

    def alive(self) -> list[int]:
        # Only the warden's word is sure: a scan can miss a process that forks and exits.
        while not self._has("empty"):
            if found := family.descendants(self._warden.pid):
                return found
            self._listen(0.005)
        return []

    def refusal(self) -> str | None:
        if not self._has("refused"):
            return None
        return (
            f"The run was killed before it could change a file, because {self._news['refused']}. "
            "Pass --allow-overwrite to let it change your files."
        )

    def close(self) -> None:
        if not self._orders.closed:
            with contextlib.suppress(BrokenPipeError):
                self._orders.write(b"q")
            self._orders.close()
            self._warden.wait()
            self._reports.close()
            self._news["empty"] = True

    def _has(self, word: str) -> bool:
        while "empty" not in self._news and self._listen(0):
            pass
        return word in self._news

    def _listen(self, seconds: float | None) -> bool:
        if not self._poll.poll(None if seconds is None else seconds * 1000):
            return False
        if not (message := family.receive(self._reports.fileno())):
            self._news["empty"] = True
            raise DetsdkError("The process that watched over the run has died.")
        word, value = marshal.loads(message)
        self._news.setdefault(word, value)
        return True


def _encoded(plan: dict[str, Any]) -> bytes:
    environment = {os.fsencode(k): os.fsencode(v) for k, v in plan["environment"].items()}
    command = [os.fsencode(word) for word in plan["command"]]
    return marshal.dumps({**plan, "command": command, "environment": environment})


class Marked(Processes):
    """On other systems, the processes that have the run's session, parent or variable."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        stdout: IO[bytes],
        stderr: IO[bytes],
        folder: str | None = None,
    ) -> None:
        self._mark = uuid.uuid4().hex
        self._child = subprocess.Popen(
            command,
            cwd=folder,
            env={**environment, _MARK: self._mark},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
        self.pid = self._child.pid
        self._known = {psutil.Process(self.pid)}

    def wait(self, seconds: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(seconds)
        return self._child.returncode

    def alive(self) -> list[int]:
        running = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):  # it has ended, or is another user's
                if process.status() != psutil.STATUS_ZOMBIE and self._is_member(process):
                    self._known.add(process)
                    running.append(process.pid)
        return running

    def _is_member(self, process: psutil.Process) -> bool:
        return (
            process in self._known
            or process.parent() in self._known
            or (os.name == "posix" and os.getsid(process.pid) == self.pid)
            or process.environ().get(_MARK) == self._mark
        )

    def close(self) -> None:
        self.end()
        self._child.wait()
