"""`detsdk verify script.py`: rerun a program in fresh processes, and explain a difference."""

from __future__ import annotations

import dataclasses
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from detsdk._audit.installs import versions_of
from detsdk._libraries import LIBRARIES
from detsdk._lock.launch import locked_environment
from detsdk._lock.program import Program
from detsdk._verify.blame.explanation import Explanation
from detsdk._verify.programs import experiments, processes, saved, verdicts
from detsdk._verify.programs.compare import Comparison
from detsdk._verify.programs.outcome import Outcome
from detsdk._verify.programs.runs import Limits, ProgramError, Runner
from detsdk._verify.programs.tracing import Tracing
from detsdk._verify.report import VerifyReport, describe_environment


@dataclass(frozen=True)
class Request:
    program: Program
    runs: int
    limits: Limits
    locks: bool = True
    #: Where to save a traced run.
    trace: Path | None = None


@dataclass
class _Series:
    """Runs that are made in one way, up to the first that differs."""

    first: Outcome
    latest: Outcome
    tracing: Tracing
    comparisons: list[Comparison] = field(default_factory=list)

    @property
    def repeats(self) -> bool:
        return not self.comparisons[-1].findings


def verify_program(request: Request, on_progress: Callable[[str], None]) -> VerifyReport:
    if request.trace is not None:
        saved.check_replaceable(request.trace)
    folder = Path(tempfile.mkdtemp(prefix="detsdk-")).resolve()
    try:
        return _Verification(
            request, Runner(request.program, request.limits, folder, on_progress)
        ).report()
    finally:
        with processes.undisturbed():
            shutil.rmtree(folder)


class _Verification:
    def __init__(self, request: Request, runner: Runner) -> None:
        self._request, self._runner = request, runner
        self._script = _text_of(request.program)

    def report(self) -> VerifyReport:
        request = self._request
        environment = locked_environment() if request.locks else dict(os.environ)
        series = self._series("run", environment, locks=request.locks)
        explanation, more = None, ""
        if not series.repeats:
            explanation = series.tracing.explanation(series.latest)
            if not request.locks:
                explanation = self._with_experiments(series, explanation)
        elif request.locks and verdicts.compared_in_all(series.comparisons):
            more = self._without_launcher(series)
        if series.repeats and (
            cached := sorted(series.latest.leftovers.keys() - series.latest.files)
        ):
            more += f" Later runs read {cached[0]}, which only run 1 made: that was not repeated."
        surroundings = describe_environment(
            series.first.lock, _versions(request.program, series.first)
        )
        notes = [
            *verdicts.notes_on(
                series.first, series.latest, series.comparisons, request.limits.steps
            ),
            *series.tracing.notes,
        ]
        if request.locks and not series.first.is_locked_at_startup:
            notes.append(
                "No Python process was locked as it started; only the lock's variables were set."
            )
        if _has_input():
            notes.append("It ran with no standard input. Use `-- sh -c 'python script.py < file'`.")
        if request.trace is not None:
            traced = series.tracing.whole or series.tracing.run()
            saved.write(request.trace, traced, request.program.name, self._script, surroundings)
            notes.append(f"A traced run is saved in {request.trace}.")
        return verdicts.report_of(
            request.program.name,
            series.first,
            series.comparisons,
            explanation,
            surroundings,
            notes,
            more,
        )

    def _series(self, label: str, environment: Mapping[str, str], *, locks: bool) -> _Series:
        runs = self._request.runs
        first = self._runner.run(f"{label} 1 of {runs}", environment, locks=locks)
        # A script's own lock() restarts Python to fix hashing, but not under a tracer.
        hashing = {"PYTHONHASHSEED": "0"} if first.has_fixed_hashing else {}
        series = _Series(
            first, first, Tracing(self._runner, {**environment, **hashing}, locks, self._script)
        )
        while len(series.comparisons) < runs - 1 and (not series.comparisons or series.repeats):
            number = len(series.comparisons) + 2
            if number == runs:
                self._runner.wait_for_another_second(first)
            series.latest = self._runner.run(
                f"{label} {number} of {runs}", environment, locks=locks
            )
            series.comparisons.append(series.tracing.investigate(first, series.latest))
        return series

    def _agrees(self, series: _Series, other: Outcome) -> bool:
        comparison = series.tracing.compare(series.first, other)
        has_all = set(verdicts.compared_in_all(series.comparisons)) <= set(comparison.compared)
        return has_all and not comparison.findings

    def _without_launcher(self, series: _Series) -> str:
        """The launcher locks earlier than a script can, so the script's own lock is tried alone."""
        if not series.first.locks_itself:
            return "It does not lock by itself, so it is shown to repeat only under `detsdk run`."
        try:
            plain = self._runner.run("a plain run", os.environ, locks=False)
        except ProgramError as error:
            return f"It repeats only under `detsdk run`: {error}"
        if not self._agrees(series, plain):
            return (
                "It is shown to repeat only under `detsdk run`: with just its own lock, it gave "
                "other bits. Make lock() its first line."
            )
        return "It locks by itself, and gave the same bits without `detsdk run`."

    def _with_experiments(self, series: _Series, unlocked: Explanation) -> Explanation:
        notes = series.tracing.notes
        try:
            locked = self._series("locked run", locked_environment(), locks=True)
        except ProgramError as error:
            notes.append(f"The lock's controls were not tried: {error}")
            return unlocked
        if not locked.repeats:
            notes.append(
                "It does not repeat under the lock either. The line named is where the locked "
                "runs part."
            )
            return locked.tracing.explanation(locked.latest)
        units = experiments.units_for([*series.first.libraries, *locked.first.libraries])
        needed = experiments.needed(units, lambda dropped: self._repeats_without(dropped, locked))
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

    def _repeats_without(self, dropped: Sequence[experiments.Unit], locked: _Series) -> bool:
        environment, label = (
            experiments.environment_without(dropped),
            f"a run without {len(dropped)} of the lock's controls",
        )
        try:
            first = self._runner.run(label, environment)
            others = (self._runner.run(label, environment) for _ in range(self._request.runs - 1))
            return not any(locked.tracing.compare(first, each).findings for each in others)
        except (
            ProgramError
        ):  # it fails without them, as TensorFlow does with determinism and no seed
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


def _versions(program: Program, run: Outcome) -> dict[str, str]:
    """This Python's, which a command may not be using."""
    return {
        library.name: next(iter(versions_of(library).values()), None) or "unknown"
        for library in LIBRARIES
        if (program.is_this_python or run.is_this_python)
        and library.packages
        and library.is_installed
    }
