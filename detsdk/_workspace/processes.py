"""A run's processes on Linux, under a warden that knows them wherever they have gone."""

from __future__ import annotations

import contextlib
import marshal
import os
import select
import subprocess
import sys
import time
from typing import Any

from detsdk._system.subprocesses import ProcessTree, start
from detsdk._workspace.interface import Launch
from detsdk._workspace.warden import family
from detsdk.errors import DetsdkError

# As a package of its own, the warden starts without importing detsdk.
_WARDEN = "import sys; sys.path.append(sys.argv[1]); from warden.main import main; main()"


class UnavailableError(DetsdkError):
    """This system does not allow a kind of protection."""


class Warded(ProcessTree):
    """The descendants of a warden, which adopts orphans and outlives `verify`."""

    def __init__(self, launch: Launch, **plan: Any) -> None:
        self._news: dict[str, Any] = {}
        outputs = plan["outputs"] = [file.fileno() for file in launch.outputs]
        variables = {os.fsencode(k): os.fsencode(v) for k, v in launch.environment.items()}
        command = [os.fsencode(word) for word in launch.command]
        message = marshal.dumps({**plan, "command": command, "environment": variables})
        options = "-ISWignore", f"-Xutf8={sys.flags.utf8_mode}"  # so that paths mean the same
        self._warden = start(
            [sys.executable, *options, "-c", _WARDEN, os.path.dirname(__file__)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=outputs,
        )
        assert self._warden.stdin
        assert self._warden.stdout
        self._orders, self._reports = self._warden.stdin, self._warden.stdout
        self._poll = select.poll()
        self._poll.register(self._reports, select.POLLIN)
        try:
            family.send(self._orders.fileno(), message)
            while "started" not in self._news and "empty" not in self._news:
                self._listen(None)
            if "unavailable" in self._news:
                raise UnavailableError(self._news["unavailable"])
            if number := self._news.get("failed"):
                raise OSError(number, os.strerror(number), launch.command[0])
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
            "Pass --allow-overwrite or allow_overwrite=True to let it change your files."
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
        if not (data := family.receive(self._reports.fileno())):
            self._news["empty"] = True
            message = "The process that watched over the run has died. Verify again."
            raise DetsdkError(message, code="supervisor-died")
        word, value = marshal.loads(data)
        self._news.setdefault(word, value)
        return True
