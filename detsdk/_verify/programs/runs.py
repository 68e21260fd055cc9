"""One run of a program in a fresh process, which starts from the user's files as they are."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from detsdk._libraries.python.clocks import true_moments
from detsdk._libraries.python.commands import startup_path
from detsdk._libraries.python.identifiers import PROCESSES
from detsdk._lock import record
from detsdk._lock.program import Program
from detsdk._run_context import run_config
from detsdk._system.subprocesses import describe_exit, undisturbed
from detsdk._verify.programs import replays
from detsdk._verify.programs.event_reader import Journals
from detsdk._verify.programs.installed import package_of
from detsdk._verify.programs.options import Options
from detsdk._verify.programs.outputs import printed
from detsdk._verify.programs.outputs.files import Files
from detsdk._verify.programs.run_result import RunResult
from detsdk._workspace import Run, check_keep_folder, open_workspace
from detsdk.errors import ProgramError, ProgramTimeoutError, UsageError, WriteRefusedError

_POLL, _QUICK = 0.05, 2  # seconds
#: Without --timeout, a traced run gets this many seconds, and as many times a plain run's.
_TRACING_SECONDS, _TRACING_FACTOR = 900, 50
#: Without --timeout, what a run leaves in the background gets this many seconds.
BACKGROUND_SECONDS = 60
#: A replayed clock can be this many seconds ahead of the true one.
_SLACK = 2
_AHEAD = 60  # seconds; more could upset a server that checks the time
_KEPT = "kept"


class Runner:
    def __init__(
        self, program: Program, options: Options, folder: Path, on_progress: Callable[[str], None]
    ) -> None:
        self.program, self.options, self.on_progress = program, options, on_progress
        self.workspace = open_workspace(folder, in_place=options.allow_overwrite)
        self._folder, self._home, self._files = folder, os.getcwd(), Files()
        self._package = package_of(program)
        self._count, self._longest, self._shift = 0, 0.0, 0

    def run(self, label: str, environment: Mapping[str, str], **options: Any) -> RunResult:
        """The options are those of `_run`."""
        while True:
            try:
                return self._run(label, environment, **options)
            except WriteRefusedError:
                if (other := self.workspace.fall_back()) is None:
                    raise
                self.workspace = other

    def _run(
        self,
        label: str,
        environment: Mapping[str, str],
        *,
        locks: bool = True,
        traces: str | None = None,
        steps: int | None = None,
        replayed: RunResult | None = None,
        scale: int = 1,
        is_ahead: bool = False,
    ) -> RunResult:
        """It is handed the readings of the run `replayed`, with durations `scale` times as long.

        If it `is_ahead`, its time of day is in a later minute, which shows a seed made of that.
        """
        self._count += 1
        # Every run has the same folder at first, so that it sees the same environment.
        (folder := self._folder / "run").mkdir()
        outcome, replay = RunResult(folder, home=self._home, lead=_AHEAD * is_ahead), None
        if replayed is not None:
            replay = replays.prepare(replayed, folder, scale=scale, least_shift=self._shift + 1)
            outcome.shift = self._shift = replay.shift
        steps = steps or self.options.steps
        run_config.RunConfig(
            str(folder),
            self._home,
            steps,
            locks,
            traces,
            replay,
            self._package,
            outcome.lead,
            not self.options.no_lock,
        ).write()
        variables = {
            **environment,
            "PYTHONPATH": startup_path(environment),
            run_config.VARIABLE: str(folder),
            record.VARIABLE: str(folder / "record"),
        }
        timeout = self.options.timeout or (
            traces and _TRACING_SECONDS + _TRACING_FACTOR * self._longest
        )
        journals, start = Journals(outcome), true_moments()
        try:
            self._execute(label, variables, journals, timeout or None)
        finally:
            outcome.folder = folder.rename(self._folder / f"run-{self._count}")
        outcome.clocks = {name: (start[name], now) for name, now in true_moments().items()}
        if replayed is not None and replay is not None:
            outcome.clocks = _with_replayed(outcome, replayed, replay)
        outcome.clocks["time"] = start["time"], outcome.clocks["time"][1] + outcome.lead
        if not traces:
            self._longest = max(self._longest, time.time() - start["time"])
        journals.finish()
        printed.gather(outcome, journals.processes)
        locking = record.read(outcome.folder / "record")
        outcome.lock, outcome.locks_itself = locking.last_lock, locking.locks_itself
        outcome.is_locked_at_startup, outcome.not_portable = (
            locking.locked_at_startup,
            locking.not_portable,
        )
        outcome.left_random = locking.left_random
        outcome.problems += locking.problems
        return outcome

    def deliver_kept_files(self) -> None:
        """Only after the last run, which must not find them."""
        target, kept = self.options.keep, self._folder / _KEPT
        if target is None or not kept.exists():
            return
        check_keep_folder(target)
        try:
            target.mkdir(parents=True, exist_ok=True)
            for each in kept.iterdir():
                shutil.move(each, target / each.name)
        except OSError as error:
            raise UsageError(f"The run's files could not be kept in {target}: {error}") from error

    def wait_for_another_second(self, earlier: RunResult) -> None:
        """Or two quick runs could agree on a seed of `int(time.time())`."""
        start, end = earlier.clocks["time"]
        if end - start < _QUICK:
            time.sleep(max(0.0, int(end) + 1 - time.time()))

    def _execute(
        self, label: str, variables: dict[str, str], journals: Journals, timeout: float | None
    ) -> None:
        outcome = journals.outcome
        self.on_progress(label)
        with (
            (outcome.folder / "stdout").open("ab") as stdout,
            (outcome.folder / "stderr").open("ab") as stderr,
            self.program.starting(),
        ):
            run = self.workspace.start(
                self.program.command,
                variables,
                records=outcome.folder,
                stdout=stdout,
                stderr=stderr,
            )
        try:
            outcome.identifiers[PROCESSES] = [run.pid]
            self._wait(run, label, journals, timeout)
            # Before it is interrupted, at which it may write more.
            earlier = journals.written if self.options.allow_overwrite else {}
            self._files.add(outcome, run.changes(journals.written), journals.shared_logs, earlier)
            if self.options.keep is not None and not (self._folder / _KEPT).exists():
                run.keep(self._folder / _KEPT)
        finally:
            with undisturbed():
                run.end()
                outcome.has_warmed_caches = run.warmed_caches
                run.discard()

    def _wait(self, run: Run, label: str, journals: Journals, timeout: float | None) -> None:
        start, status = time.monotonic(), None
        while status is None:
            status = run.wait(_POLL)
            self._read_on(run, journals)
            if journals.are_all_done():
                return
            seconds, steps = time.monotonic() - start, journals.outcome.steps
            if timeout is not None and seconds > timeout and status is None:
                cure = "Raise --timeout, or shorten the run with --steps."
                message = (
                    f"{self.program.name} was stopped after {timeout:.4g} s in {label}. {cure}"
                )
                raise ProgramTimeoutError(message, _errors(journals), code="program-timeout")
            self.on_progress(f"{label}{f', step {steps:,}' if steps else ''}, {seconds:.0f} s")
        if status:
            message = f"{self.program.name} {describe_exit(status)} in {label}."
            raise ProgramError(message, _errors(journals), code="program-failed")
        deadline = time.monotonic() + BACKGROUND_SECONDS if timeout is None else start + timeout
        self._wait_for_background(run, label, journals, deadline)

    def _wait_for_background(
        self, run: Run, label: str, journals: Journals, deadline: float
    ) -> None:
        pause = _POLL / 16  # most are helpers that end with their parent
        while (left := run.background()) and not journals.are_all_done():
            if time.monotonic() > deadline:
                journals.outcome.unfinished = left
                break
            self.on_progress(f"{label}, waiting for {left[0]}")
            time.sleep(pause := min(2 * pause, _POLL))
            self._read_on(run, journals)
        self._read_on(run, journals)

    def _read_on(self, run: Run, journals: Journals) -> None:
        if refusal := run.refusal():
            raise WriteRefusedError(refusal, code="write-refused")
        journals.read_on()


def _errors(journals: Journals) -> str:
    return printed.errors(journals.outcome.folder, journals.processes)


def _with_replayed(
    run: RunResult, earlier: RunResult, replay: run_config.Replay
) -> dict[str, tuple[float, float]]:
    """Python has read the replayed clock, and native code the true one."""
    spans = {}
    for name, (start, end) in run.clocks.items():
        first, last = earlier.clocks[name]
        longest = max(end - start, last - first) + _SLACK
        spans[name] = start, max(start, first + replay.shift) + replay.scale * longest
    return spans
