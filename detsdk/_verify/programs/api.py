"""`detsdk verify script.py`: rerun a program in fresh processes, and explain a difference."""

from __future__ import annotations

import dataclasses
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from detsdk._blame.explanation import Explanation
from detsdk._environment.installs import versions_of
from detsdk._libraries import LIBRARIES
from detsdk._lock.launch import locked_environment
from detsdk._lock.program import Program
from detsdk._system.subprocesses import undisturbed
from detsdk._verify.programs import bisect_controls, trace_file, verdicts
from detsdk._verify.programs.run_result import RunResult
from detsdk._verify.programs.runs import Limits, Runner
from detsdk._verify.programs.series import Series
from detsdk._verify.programs.traced_runs import Tracing
from detsdk._verify.report import VerifyReport, describe_environment
from detsdk._workspace import check_keep_folder
from detsdk.errors import ProgramError


@dataclass(frozen=True)
class Request:
    program: Program
    runs: int
    limits: Limits
    locks: bool = True
    #: Where to save a traced run.
    trace: Path | None = None


def verify_program(request: Request, on_progress: Callable[[str], None]) -> VerifyReport:
    if request.trace is not None:
        trace_file.check_replaceable(request.trace)
    if request.limits.keep is not None:
        check_keep_folder(request.limits.keep)
    folder = Path(tempfile.mkdtemp(prefix="detsdk-")).resolve()
    try:
        runner = Runner(request.program, request.limits, folder, on_progress)
        report = _Verification(request, runner).report()
        runner.deliver_kept_files()
        return report
    finally:
        with undisturbed():
            shutil.rmtree(folder)


class _Verification:
    def __init__(self, request: Request, runner: Runner) -> None:
        self._request, self._runner = request, runner
        self._script = _text_of(request.program)
        self._notes: list[str] = []

    def report(self) -> VerifyReport:
        request = self._request
        environment = locked_environment() if request.locks else dict(os.environ)
        series = self._series("run", environment, locks=request.locks)
        tracing, explanation, more = Tracing(series, self._notes), None, ""
        if series.failed is not None:
            explanation = tracing.explanation(series.failed[0])
            series.first.sources = tracing.latest.sources if tracing.latest else {}
            if not request.locks:
                explanation = self._with_experiments(series, explanation)
        elif request.locks and verdicts.compared_in_all(series.comparisons):
            more = self._without_launcher(series)
        surroundings = describe_environment(
            series.first.lock, _versions(request.program, series.first)
        )
        workspace = self._runner.workspace
        notes = [workspace.description, *series.notes, *self._notes, *self._remarks(series.first)]
        if request.trace is not None:
            traced = tracing.whole or tracing.run()
            trace_file.write(
                request.trace, traced, request.program.name, self._script, surroundings
            )
            notes.append(f"A traced run is saved in {request.trace}.")
        evidence = verdicts.Evidence(series.runs, series.comparisons, series.failed, explanation)
        report = verdicts.report_of(request.program.name, evidence, surroundings, notes, more)
        return dataclasses.replace(report, protection=workspace.protection)

    def _remarks(self, first: RunResult) -> Iterator[str]:
        request = self._request
        if request.limits.keep is not None:
            yield f"The files that the first run wrote are in {request.limits.keep}."
        if request.limits.steps is not None and not first.is_cut_short:
            yield f"--steps had no effect: it ended after {first.steps:,} optimizer steps."
        if request.locks and not first.is_locked_at_startup:
            yield "No Python process was locked as it started; only the lock's variables were set."
        if _has_input():
            yield "It ran with no standard input. Use `-- sh -c 'python script.py < file'`."

    def _series(self, label: str, environment: Mapping[str, str], *, locks: bool) -> Series:
        return Series(self._runner, environment, locks, self._script, label).make(
            self._request.runs
        )

    def _without_launcher(self, series: Series) -> str:
        """The launcher locks earlier than a script can, so the script's own lock is tried alone."""
        if not series.first.locks_itself:
            return "It does not lock by itself, so it is shown to repeat only under `detsdk run`."
        try:
            agrees = series.agrees_with("a plain run", os.environ)
        except ProgramError as error:
            return f"It repeats only under `detsdk run`: {error}"
        if not agrees:
            return (
                "It is shown to repeat only under `detsdk run`: with just its own lock, it gave "
                "other bits. Make lock() its first line."
            )
        return "It locks by itself, and gave the same bits without `detsdk run`."

    def _with_experiments(self, series: Series, unlocked: Explanation) -> Explanation:
        notes = self._notes
        try:
            locked = self._series("locked run", locked_environment(), locks=True)
        except ProgramError as error:
            notes.append(f"The lock's controls were not tried: {error}")
            return unlocked
        if locked.failed is not None:
            notes.append(
                "It does not repeat under the lock either. The line named is where the locked "
                "runs part."
            )
            return Tracing(locked, notes).explanation(locked.failed[0])
        units = bisect_controls.units_for([*series.first.libraries, *locked.first.libraries])
        needed = bisect_controls.needed(units, self._repeats_without)
        if not needed:
            notes.append(
                "It then repeated with none of the lock's controls, so it differs only now and "
                "then."
            )
            return unlocked
        names = tuple(each.name for each in needed)
        notes.append(
            "By experiment, it repeats with only these of the lock's controls, and needs each: "
            f"{', '.join(names)}."
        )
        cure = f"{'; '.join(each.cure for each in needed)}. Or make detsdk.lock(0) its first line"
        return dataclasses.replace(
            unlocked, divergence=dataclasses.replace(unlocked.divergence, controls=names, cure=cure)
        )

    def _repeats_without(self, dropped: Sequence[bisect_controls.Unit]) -> bool:
        label = f"without {len(dropped)} of the lock's controls, run"
        try:
            return not self._series(
                label, bisect_controls.environment_without(dropped), locks=True
            ).failed
        except ProgramError:  # as TensorFlow does with determinism and no seed
            return False


def _has_input() -> bool:
    """Without reading any, which a shell's loop may need."""
    try:
        import fcntl
        import termios

        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except (ImportError, OSError):  # Windows, or a device
        return False


def _text_of(program: Program) -> str:
    scripts = (
        each for each in program.command[1:] if each.endswith(".py") and os.path.isfile(each)
    )
    return "".join(Path(each).read_text("utf-8", "replace") for each in scripts)


def _versions(program: Program, run: RunResult) -> dict[str, str]:
    """This Python's, which a command may not be using."""
    return {
        library.name: next(iter(versions_of(library).values()), None) or "unknown"
        for library in LIBRARIES
        if (program.is_this_python or run.is_this_python)
        and library.packages
        and library.is_installed
    }
