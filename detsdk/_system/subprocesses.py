"""Child processes with a time limit, where a crash or a hang is an outcome."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from detsdk._system.environ import (
    PARENT_VARIABLE,
    SEEDED_VARIABLE,
    STARTUP_FOLDER,
    exported_variables,
)

_KEPT_BYTES = 1_000_000
_POLL_S = 0.005


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    seconds: float
    label: str = ""
    #: Gives it a folder of its own to work in, and for what libraries cache.
    is_confined: bool = True
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ProcessResult:
    stdout: str
    stderr: str
    #: What went wrong, to follow a subject: "was killed by SIGILL".
    failure: str | None


def run_all(
    jobs: Sequence[Job],
    workers: int = 1,
    on_start: Callable[[str], None] | None = None,
    meanwhile: Callable[[], None] | None = None,
) -> list[ProcessResult]:
    """`meanwhile` is called once, jobs or none. An interruption leaves no child and no file."""
    outcomes: dict[int, ProcessResult] = {}
    waiting = list(enumerate(jobs))
    running: dict[int, _Child] = {}
    with tempfile.TemporaryDirectory(prefix="detsdk-") as folder:
        try:
            while waiting or running or meanwhile:
                while waiting and len(running) < workers:
                    number, job = waiting.pop(0)
                    if on_start:
                        on_start(f"{number + 1} of {len(jobs)}, {job.label}")
                    running[number] = _Child(job, Path(folder, str(number)))
                if meanwhile:
                    meanwhile()
                    meanwhile = None
                time.sleep(_POLL_S)
                for number in [number for number, child in running.items() if child.is_over()]:
                    outcomes[number] = running.pop(number).outcome()
        finally:
            for child in running.values():
                child.end()
    return [outcomes[number] for number in range(len(jobs))]


def unlocked_environment() -> dict[str, str]:
    """The user's own, so that a lock in this process hides nothing from the child."""
    dropped = {PARENT_VARIABLE, *exported_variables()}
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    if "PYTHONPATH" in kept:
        path = [each for each in kept["PYTHONPATH"].split(os.pathsep) if each != STARTUP_FOLDER]
        kept["PYTHONPATH"] = os.pathsep.join(path)
    return {**kept, SEEDED_VARIABLE: "", "ORT_DISABLE_TELEMETRY": "1"}


class _Child:
    def __init__(self, job: Job, folder: Path) -> None:
        self._job, self._folder = job, folder
        (work := folder / "work").mkdir(parents=True)
        places = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(work)) if job.is_confined else {}
        # Files and not pipes, which a grandchild could hold open.
        with (folder / "out").open("wb") as out, (folder / "err").open("wb") as err:
            self._process = subprocess.Popen(
                job.command,
                env={**unlocked_environment(), **places, **job.variables},
                cwd=work if job.is_confined else None,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self._deadline = time.monotonic() + job.seconds

    def is_over(self) -> bool:
        return self._process.poll() is not None or time.monotonic() > self._deadline

    def end(self) -> None:
        if os.name == "posix":
            with contextlib.suppress(ProcessLookupError, PermissionError):  # all have ended
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()

    def outcome(self) -> ProcessResult:
        status = self._process.poll()
        self.end()
        failure = None
        if status is None:
            failure = f"did not finish in {self._job.seconds:g} s"
        elif status:
            stderr_tail = [line[:300] for line in self._ends("err").strip().splitlines()[-1:]]
            failure = ": ".join([describe_exit(status), *stderr_tail])
        return ProcessResult(self._ends("out"), self._ends("err"), failure)

    def _ends(self, name: str) -> str:
        """All of it, or of a flood the beginning and the end."""
        with (self._folder / name).open("rb") as file:
            start = file.read(_KEPT_BYTES)
            file.seek(max(len(start), file.seek(0, os.SEEK_END) - _KEPT_BYTES))
            return (start + file.read()).decode(errors="replace")


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"ended with exit status {status}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
