"""After a difference: tracing runs until two of them differ too."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from detsdk._verify.blame import causes
from detsdk._verify.blame.explanation import UNSEEN, VANISHED, Explanation, nowhere
from detsdk._verify.divergence import Divergence
from detsdk._verify.programs.compare import KINDS, Comparison, compare_runs
from detsdk._verify.programs.diagnosis import covers, diagnose, source_lines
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
    _excuse: tuple[str, Comparison] | None = None
    _explanation: Explanation | None = None
    _count: int = 0

    def run(self, traces: str = "operations", steps: int | None = None) -> Outcome:
        self._count += 1
        label = f"traced run {self._count}"
        return self.runner.run(
            label, self.environment, locks=self.locks, traces=traces, steps=steps
        )

    def has_excuse_for(self, seen: Comparison) -> bool:
        return self._excuse is not None and covers(self._excuse[1], seen)

    def excuse_for(self, seen: Comparison) -> str | None:
        """Why the difference is none. If it is one, `explanation` tells of it."""
        if not self.has_excuse_for(seen):
            self._excuse = None
            self._search(seen)
        return self._excuse[0] if self._excuse else None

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
                comparison = compare_runs(first, second := self.run(traces, steps), self.script)
                if not comparison.findings or _weight(comparison) > _weight(seen):
                    continue
                self.runner.on_progress("comparing the traces")
                diagnosis = diagnose((first, second), comparison)
                self.notes += diagnosis.problems
                if diagnosis.excuse is None:
                    return diagnosis.explanation or UNSEEN
                if covers(comparison, seen):
                    self._excuse = diagnosis.excuse, comparison
                    return None
        return None

    def explanation(self, latest: Outcome) -> Explanation:
        if self._explanation not in (None, UNSEEN) or (self._explanation and not latest.leftovers):
            assert self._explanation
            return self._explanation
        for path, place in latest.leftovers.items():
            file, _, line = (place or "").rpartition(":")
            source = (
                "".join(source_lines(latest, file)[int(line) - 1 : int(line)]).strip()
                if file
                else None
            )
            name, cure = causes.KINDS["leftover-file"]
            return Explanation(
                Divergence(
                    file or None,
                    int(line) if file else None,
                    None,
                    f"it reads {path} ({name})",
                    "leftover-file",
                    cure,
                    source,
                )
            )
        return VANISHED


def _weight(comparison: Comparison) -> int:
    """Files and output count alike, since one value can go to both."""
    return min(KINDS.index(comparison.findings[0].listing.kind), KINDS.index("file"))
