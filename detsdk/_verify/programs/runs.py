"""One run of a program in a fresh process."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from detsdk._core.errors import DetsdkError, UsageError
from detsdk._core.processes import describe_exit
from detsdk._libraries.python.commands import startup_path
from detsdk._lock import record
from detsdk._lock.program import Program
from detsdk._verify.programs import processes
from detsdk._verify.programs.files import Files
from detsdk._verify.programs.journals import Journals
from detsdk._verify.programs.outcome import Outcome
from detsdk._verify.watch import guard, plan

_SHOWN_ERROR_BYTES = 20_000
_POLL, _QUICK = 0.05, 2  # seconds
#: Without --timeout, a traced run gets this many seconds, and as many times a plain run's.
_TRACING_SECONDS, _TRACING_FACTOR = 900, 50


class ProgramError(DetsdkError):
    """The user's program failed."""

    def __init__(self, message: str, stderr: str) -> None:
        super().__init__(message)
        self.stderr = stderr


class TooSlowError(ProgramError):
    """It ran out of time."""


@dataclass(frozen=True)
class Limits:
    steps: int | None = None
    timeout: float | None = None
    allows_overwrite: bool = False


def last_words(output: IO[bytes]) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - _SHOWN_ERROR_BYTES))
    return output.read().decode(errors="replace")


class Runner:
    def __init__(
        self, program: Program, limits: Limits, folder: Path, on_progress: Callable[[str], None]
    ) -> None:
        self.program, self.limits, self.folder, self.on_progress = (
            program,
            limits,
            folder,
            on_progress,
        )
        self._home, self._files = os.getcwd(), Files()
        (listed := folder / guard.LIST).write_bytes(os.fsencode("\0".join(self._files.old())))
        self._start_ns = listed.stat().st_ctime_ns
        self._count, self._longest = 0, 0.0

    def run(
        self,
        label: str,
        environment: Mapping[str, str],
        *,
        locks: bool = True,
        traces: str | None = None,
        steps: int | None = None,
    ) -> Outcome:
        self._count += 1
        (folder := self.folder / f"run-{self._count}").mkdir()
        outcome, limits = Outcome(folder, home=self._home), self.limits
        wanted = plan.Plan(
            str(folder),
            str(self.folder),
            self._home,
            self._start_ns,
            limits.allows_overwrite,
            steps or limits.steps,
            locks,
            traces,
        )
        variables = {
            **environment,
            "PYTHONPATH": startup_path(environment),
            plan.VARIABLE: wanted.as_text(),
            record.VARIABLE: str(folder / "record"),
        }
        timeout = limits.timeout or (traces and _TRACING_SECONDS + _TRACING_FACTOR * self._longest)
        journals, start = Journals(outcome), time.time()
        self._files.begin_run()
        self._execute(label, variables, journals, timeout or None)
        outcome.window = start, time.time()
        if not traces:
            self._longest = max(self._longest, time.time() - start)
        journals.gather_output()
        locking = record.read(folder / "record")
        outcome.lock, outcome.locks_itself = locking.last_lock, locking.locks_itself
        outcome.is_locked_at_startup = locking.locked_at_startup
        outcome.problems += locking.problems
        return outcome

    def wait_for_another_second(self, earlier: Outcome) -> None:
        """Or two quick runs could agree on a seed of `int(time.time())`."""
        start, end = earlier.window
        if end - start < _QUICK:
            time.sleep(max(0.0, int(end) + 1 - time.time()))

    def _execute(
        self, label: str, variables: dict[str, str], journals: Journals, timeout: float | None
    ) -> None:
        folder = journals.outcome.folder
        self.on_progress(label)
        with (
            (folder / "stdout").open("ab") as stdout,
            (folder / "stderr").open("ab") as stderr,
            self.program.starting(),
        ):
            child = subprocess.Popen(
                self.program.command,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        try:
            self._wait(child, label, journals, timeout)
            if child.returncode is not None and (
                left := processes.wait_for_stragglers(child, _reported(journals), str(folder))
            ):
                journals.outcome.problems.append(
                    f"Processes that it left running were ended: {left}."
                )
            journals.read_on()
            journals.outcome.processes.append(child.pid)
            self._check(child.returncode, label, journals)
            # Before it is interrupted, at which it may write more.
            self._files.end_run(journals, allows_overwrite=self.limits.allows_overwrite)
        finally:
            with processes.undisturbed():
                journals.read_on()
                processes.end(child, _reported(journals), str(folder))

    def _wait(
        self, child: subprocess.Popen[bytes], label: str, journals: Journals, timeout: float | None
    ) -> None:
        start = time.monotonic()
        while child.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL)
            journals.read_on()
            if journals.refusal or journals.are_all_done():
                return
            seconds, steps = time.monotonic() - start, journals.outcome.steps
            if timeout is not None and seconds > timeout and child.returncode is None:
                cure = "Raise --timeout, or shorten the run with --steps."
                message = (
                    f"{self.program.name} was stopped after {timeout:.4g} s in {label}. {cure}"
                )
                raise TooSlowError(message, _errors(journals))
            self.on_progress(f"{label}{f', step {steps:,}' if steps else ''}, {seconds:.0f} s")

    def _check(self, status: int | None, label: str, journals: Journals) -> None:
        if refusal := journals.refusal:
            place = f" at {refusal['place']}" if refusal["place"] else ""
            raise UsageError(
                f"{self.program.name} was stopped{place}, before it could {refusal['action']} "
                f"{refusal['name']}, which was there before verify started. Move that file, have "
                "the program write elsewhere, or pass --allow-overwrite."
            )
        if status:
            hint = " Does it mind what an earlier run left?" if self._count == 2 else ""
            raise ProgramError(
                f"{self.program.name} {describe_exit(status)} in {label}.{hint}", _errors(journals)
            )


def _reported(journals: Journals) -> dict[int, float]:
    return {pid: each.started for pid, each in journals.processes.items()}


def _errors(journals: Journals) -> str:
    """The children's first, since a parent tells of their failure last."""
    texts = []
    for name in *(f"stderr-{pid}" for pid in journals.processes), "stderr":
        if (path := journals.outcome.folder / name).exists():
            with path.open("rb") as file:
                texts.append(last_words(file))
    return "".join(dict.fromkeys(texts))
