"""After a difference: tracing runs until two of them differ too."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from detsdk._verify.blame import causes
from detsdk._verify.blame.explanation import UNSEEN, VANISHED, Explanation, nowhere
from detsdk._verify.programs.compare import KINDS, Comparison, compare_runs
from detsdk._verify.programs.diagnosis import diagnose, source_lines
from detsdk._verify.programs.excuses import Excuse
from detsdk._verify.programs.outcome import Outcome
from detsdk._verify.programs.runs import ProgramError, Runner, TooSlowError

_EXTRA_STEPS, _TRIES = 2, 3


@dataclass
class Tracing:
    runner: Runner
    environment: Mapping[str, str]
    locks: bool
    script: str
    notes: list[str] = field(default_factory=list)
    #: A traced run that went as far as the plain ones.
    whole: Outcome | None = None
    _excuse: Excuse | None = None
    _timed: frozenset[str] = frozenset()
    _explanation: Explanation | None = None
    _count: int = 0

    def run(self, traces: str = "operations", steps: int | None = None) -> Outcome:
        self._count += 1
        label = f"traced run {self._count}"
        return self.runner.run(
            label, self.environment, locks=self.locks, traces=traces, steps=steps
        )

    def compare(self, first: Outcome, other: Outcome) -> Comparison:
        """Without what the traces so far have shown to be no result."""
        comparison = compare_runs(first, other, self.script, self._timed)
        if comparison.findings and self._excuse and self._excuse.covers(comparison):
            comparison.excuse(self._excuse.reason)
        return comparison

    def investigate(self, first: Outcome, other: Outcome) -> Comparison:
        """If a difference is left, `explanation` tells of it."""
        for _ in "timed lines", "times", "the rest":
            known = self._timed, self._excuse
            if (seen := self.compare(first, other)).findings:
                self._search(seen)
            if known == (self._timed, self._excuse):
                break
        return seen

    def _search(self, seen: Comparison) -> None:
        for traces in "operations", "lines":
            try:
                self._explanation = self._try(seen, traces)
            except ProgramError as error:
                last_line = error.stderr.strip().rpartition("\n")[2][:200]
                self.notes.append(f"With its {traces} traced, {error} {last_line}".strip())
                self._explanation = nowhere(
                    "untraced", "the traced runs did not finish", "see the notes"
                )
                if isinstance(error, TooSlowError):
                    return
            else:
                return

    def _try(self, seen: Comparison, traces: str) -> Explanation | None:
        """A race can begin later than it did before, and can stay away from a run."""
        step, limit = seen.findings[0].step, self.runner.limits.steps
        plans: list[tuple[int | None, int]] = [(None, _TRIES)]
        if step is not None and (limit is None or step + _EXTRA_STEPS < limit):
            plans.insert(0, (step + _EXTRA_STEPS, 1))
        for steps, tries in plans:
            first = self.run(traces, steps)
            self.whole = first if steps is None else self.whole
            for _ in range(tries):
                self.runner.wait_for_another_second(first)
                comparison = self.compare(first, second := self.run(traces, steps))
                if not comparison.findings or _weight(comparison) > _weight(seen):
                    continue
                self.runner.on_progress("comparing the traces")
                diagnosis = diagnose((first, second), comparison)
                self.notes += diagnosis.problems
                self._timed |= diagnosis.timed
                if diagnosis.excuse is None:
                    return diagnosis.explanation or UNSEEN
                if diagnosis.excuse.covers(seen):
                    self._excuse = diagnosis.excuse
                    return None
        return None

    def explanation(self, latest: Outcome) -> Explanation:
        has_line = self._explanation is not None and self._explanation.divergence.file
        if has_line or not latest.leftovers:
            return self._explanation or VANISHED
        path, place = next(iter(latest.leftovers.items()))
        name, cure = causes.KINDS["leftover-file"]
        found = nowhere("leftover-file", f"it reads {path} ({name})", cure).divergence
        if place is not None:
            file, _, number = place.rpartition(":")
            source = "".join(source_lines(latest, file)[int(number) - 1 : int(number)]).strip()
            found = replace(found, file=file, line=int(number), source=source)
        return Explanation(found)


def _weight(comparison: Comparison) -> int:
    """Files and output count alike, since one value can go to both."""
    return min(KINDS.index(comparison.findings[0].listing.kind), KINDS.index("file"))
