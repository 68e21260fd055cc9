"""After a difference: tracing runs until two of them differ too."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from detsdk._blame.explanation import UNSEEN, VANISHED, Explanation, nowhere
from detsdk._verify.programs.compare import KINDS, Comparison
from detsdk._verify.programs.diagnosis import diagnose
from detsdk._verify.programs.run_result import RunResult
from detsdk._verify.programs.series import Series
from detsdk.errors import ProgramError, ProgramTimeoutError

_EXTRA_STEPS, _TRIES = 2, 3


@dataclass
class Tracing:
    series: Series
    notes: list[str] = field(default_factory=list)
    #: A traced run that went as far as the plain ones, with the true clock.
    whole: RunResult | None = None
    #: The last traced run.
    latest: RunResult | None = None
    _count: int = 0

    @property
    def _environment(self) -> Mapping[str, str]:
        # A script's own lock() restarts Python to fix hashing, but not under a tracer.
        hashing = {"PYTHONHASHSEED": "0"} if self.series.first.has_fixed_hashing else {}
        return {**self.series.environment, **hashing}

    def run(
        self,
        traces: str = "operations",
        steps: int | None = None,
        replayed: RunResult | None = None,
        *,
        is_ahead: bool = False,
    ) -> RunResult:
        self._count += 1
        self.latest = self.series.runner.run(
            f"traced run {self._count}",
            self._environment,
            locks=self.series.locks,
            traces=traces,
            steps=steps,
            replayed=replayed,
            is_ahead=is_ahead,
        )
        if steps is None and replayed is None:
            self.whole = self.latest
        return self.latest

    def explanation(self, seen: Comparison) -> Explanation:
        for traces in "operations", "lines":
            try:
                return self._try(seen, traces) or VANISHED
            except ProgramError as error:
                last_line = error.stderr.strip().rpartition("\n")[2][:200]
                self.notes.append(f"With its {traces} traced, {error.message} {last_line}".strip())
                if isinstance(error, ProgramTimeoutError):
                    break
        return nowhere("untraced", "the traced runs did not finish", "see the notes")

    def _try(self, seen: Comparison, traces: str) -> Explanation | None:
        """A race can begin later than it did before, and can stay away from a run."""
        series, runner = self.series, self.series.runner
        step, limit = seen.findings[0].step, runner.options.steps
        plans: list[tuple[int | None, int]] = [(None, _TRIES)]
        if step is not None and (limit is None or step + _EXTRA_STEPS < limit):
            plans.insert(0, (step + _EXTRA_STEPS, 1))
        # What differs in a replay too is found best in one, where no duration distracts.
        replays = series.has_failed_in_replay
        compare = series.compare_replays if replays else series.compare
        for steps, tries in plans:
            first = self.run(traces, steps)
            for _ in range(tries):
                runner.wait_for_another_second(first)
                second = self.run(traces, steps, first if replays else None, is_ahead=True)
                comparison = compare(first, second)
                if comparison.findings and _weight(comparison) <= _weight(seen):
                    runner.on_progress("comparing the traces")
                    diagnosis = diagnose((first, second), comparison)
                    self.notes += diagnosis.problems
                    return diagnosis.explanation or UNSEEN
        return None


def _weight(comparison: Comparison) -> int:
    """Files, output and variables count alike, since one value can go to all."""
    return min(KINDS.index(comparison.findings[0].listing.kind), KINDS.index("file"))
