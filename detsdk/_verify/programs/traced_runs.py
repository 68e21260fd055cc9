"""After a difference: tracing runs until two of them differ too."""

from __future__ import annotations

from dataclasses import replace

from detsdk._blame.explanation import UNSEEN, VANISHED, Explanation, nowhere
from detsdk._run_context.run_config import TraceLevel
from detsdk._verify.programs.compare import Comparison
from detsdk._verify.programs.diagnosis import diagnose
from detsdk._verify.programs.run_result import KINDS, RunResult
from detsdk._verify.programs.runs import RunSpec, wait_for_another_second
from detsdk._verify.programs.series import Failure, Series
from detsdk.errors import ProgramError, ProgramTimeoutError

_EXTRA_STEPS, _TRIES = 2, 3
_LEVELS: tuple[TraceLevel, ...] = ("operations", "lines")


class TracedRuns:
    """Traced runs in the environment of a series. What goes wrong is added to `notes`."""

    def __init__(self, series: Series, notes: list[str]) -> None:
        self._series, self._notes, self._count = series, notes, 0
        # A script's own lock() restarts Python to fix hashing, but not under a tracer.
        hashing = {"PYTHONHASHSEED": "0"} if series.first.observed.has_fixed_hashing else {}
        self._spec = replace(series.spec, environment={**series.spec.environment, **hashing})
        self._whole: RunResult | None = None
        self.latest: RunResult | None = None

    def whole_run(self) -> RunResult:
        """A traced run that went as far as the plain ones, with the true clock."""
        return self._whole or self._run(replace(self._spec, traces="operations"))

    def explanation(self, failure: Failure) -> Explanation:
        """Where the runs diverge. If tracing operations breaks the program, only lines are."""
        for level in _LEVELS:
            try:
                found = self._try(failure, level)
                if found is None and failure.is_replay:
                    # A shifted clock can round alike by chance, where the true one would differ.
                    self._series.slow_down()
                    found = self._try(failure._replace(is_replay=False), level)
                return found or VANISHED
            except ProgramError as error:
                last_line = error.stderr.strip().rpartition("\n")[2][:200]
                self._notes.append(f"With its {level} traced, {error.message} {last_line}".strip())
                if isinstance(error, ProgramTimeoutError):
                    break
        return nowhere("untraced", "the traced runs did not finish", "see the notes")

    def _run(self, spec: RunSpec) -> RunResult:
        self._count += 1
        self.latest = self._series.runner.run(replace(spec, label=f"traced run {self._count}"))
        if spec.steps is None and spec.replayed is None:
            self._whole = self.latest
        return self.latest

    def _try(self, failure: Failure, level: TraceLevel) -> Explanation | None:
        series, seen = self._series, failure.comparison
        # A race can begin later than it did before, and can stay away from a run.
        plans: list[tuple[int | None, int]] = [(None, _TRIES)]
        limit = series.runner.options.steps
        if seen.step is not None and (limit is None or seen.step + _EXTRA_STEPS < limit):
            plans.insert(0, (seen.step + _EXTRA_STEPS, 1))
        # What differs in a replay too is found best in one, where no duration distracts.
        compare = series.compare_replays if failure.is_replay else series.compare
        for steps, tries in plans:
            first = self._run(spec := replace(self._spec, traces=level, steps=steps))
            replayed = first if failure.is_replay else None
            for _ in range(tries):
                wait_for_another_second(first)
                second = self._run(replace(spec, replayed=replayed, is_ahead=True))
                comparison = compare(first, second)
                if comparison.differs and _weight(comparison) <= _weight(seen):
                    series.runner.on_progress("comparing the traces")
                    diagnosis = diagnose((first, second), comparison)
                    self._notes += diagnosis.problems
                    return diagnosis.explanation or UNSEEN
        return None


def _weight(comparison: Comparison) -> int:
    """How little a difference says. Files, output and variables tie: one value can go to all."""
    return min(KINDS.index(comparison.kind), KINDS.index("file"))
