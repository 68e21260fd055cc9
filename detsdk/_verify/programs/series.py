"""Running a program until it has repeated often enough, or has shown a difference.

Two runs nearly always differ in their times. Experiments tell those from results:

1. A replay hands a run the first run's clock readings, all shifted by the same number of seconds.
   Its durations and rates then come out the same, so whatever still differs is real.
2. What the replay has made equal came from the clock. That is enough for a figure which the program
   presents as a measurement. Any other must also follow the clock in a replay in which time passes
   more slowly. If it does not, the clock has made a decision, and that is a finding.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from detsdk._verify.programs.compare import Comparison, compare_runs, more_often
from detsdk._verify.programs.outputs.lines import SLOWDOWN, Mark
from detsdk._verify.programs.run_result import RunResult
from detsdk._verify.programs.runs import Runner
from detsdk.errors import ProgramError

SCALING = "numbers that follow the clock"
RATIOS = "ratios of durations"


@dataclass
class Series:
    runner: Runner
    environment: Mapping[str, str]
    locks: bool
    script: str
    label: str = "run"
    #: Each is of the first run and a later one.
    comparisons: list[Comparison] = field(default_factory=list)
    #: The one that has findings, and the number of its run.
    failed: tuple[Comparison, int] | None = None
    #: Whether that was a replay.
    has_failed_in_replay: bool = False
    notes: list[str] = field(default_factory=list)
    runs: list[RunResult] = field(default_factory=list)
    _wanted: int = 0
    _is_replayed: bool = False
    _slowed: Comparison | None = None
    _timed: frozenset[str] = frozenset()
    #: The places that are known to hold measurements, by the reason.
    _measured: dict[str, set[tuple[str, Mark]]] = field(default_factory=dict)

    @property
    def first(self) -> RunResult:
        return self.runs[0]

    def make(self, runs: int) -> Series:
        self._wanted = runs
        if not self.runs:
            self._run()
        while len(self.runs) < runs and self.failed is None and not self.runs[-1].unfinished:
            if is_last := len(self.runs) == runs - 1:
                self.runner.wait_for_another_second(self.first)
            self._judge(self._run(is_ahead=is_last))
        if not self._has_only_warmed_up():
            return self
        note = "One more run came first, which told of what it downloaded or compiled."
        again = Series(self.runner, self.environment, self.locks, self.script, self.label)
        again.runs, again.notes = [self.runs[1]], [note]
        self.runs[1].has_warmed_caches = False
        return again.make(runs)

    def agrees_with(self, label: str, environment: Mapping[str, str]) -> bool:
        """Whether a run without the launcher's lock gives what the first run gave."""
        replayed = self.first if self._is_replayed else None
        run = self.runner.run(label, environment, locks=False, replayed=replayed)
        found = self.compare_replays(self.first, run)
        return not found.findings

    def compare(self, first: RunResult, other: RunResult) -> Comparison:
        """With the true clock, and without what the experiments so far have explained."""
        found = compare_runs(first, other, self.script, self._timed, sets_measurements_aside=True)
        for reason, places in self._measured.items():
            found.excuse(reason, places)
        return found.without_leftovers()

    def compare_replays(self, first: RunResult, other: RunResult) -> Comparison:
        return compare_runs(
            first, other, self.script, sets_measurements_aside=False
        ).without_leftovers()

    def _run(self, **options: Any) -> RunResult:
        number = len(self.runs) + 1
        label = f"{self.label} {number} of {max(number, self._wanted)}"
        self.runs.append(self.runner.run(label, self.environment, locks=self.locks, **options))
        return self.runs[-1]

    def _judge(self, run: RunResult) -> None:
        number, found = len(self.runs), self.compare(self.first, run)
        if found.needs_replay and not any(each.is_exact for each in found.findings):
            try:
                found = self._with_experiments(run, found)
            except ProgramError as error:
                self.notes.append(
                    f"Times could not be excused. With its clock replayed, {error.message}"
                )
                found = self.compare_replays(self.first, run)
        self.comparisons.append(found)
        if found.findings and self.failed is None:
            self.failed = found, number

    def _with_experiments(self, run: RunResult, found: Comparison) -> Comparison:
        if not self._is_replayed:
            self._is_replayed = True
            self.comparisons.append(
                self.compare_replays(self.first, self._run(replayed=self.first, is_ahead=True))
            )
            if self.comparisons[-1].findings:
                self.failed, self.has_failed_in_replay = (
                    (self.comparisons[-1], len(self.runs)),
                    True,
                )
                return found
        if found.findings and self._slowed is None:
            self._slow_down()
            found = self.compare(self.first, run)
        if found.findings and self._are_ratios(found, run):
            found = self.compare(self.first, run)
        return found

    def _slow_down(self) -> None:
        slowed = self._run(replayed=self.first, scale=SLOWDOWN)
        texts = self.compare(self.first, slowed).texts
        self._timed = frozenset(more_often(self.first, slowed, texts))
        self._slowed = self.compare(self.first, slowed)
        self._measured[SCALING] = {
            (each.names[0], mark)
            for each in self._slowed.findings
            for mark in each.verdict.marks.unexplained - each.verdict.marks.unscaled
        }

    def _are_ratios(self, found: Comparison, run: RunResult) -> bool:
        """A ratio stays as it is when time is slowed. So does a rare race, which a replay tells."""
        assert self._slowed
        places = {(each.names[0], mark) for each in found.findings for mark in each.verdict.firsts}
        changed = {
            (each.names[0], mark) for each in self._slowed.findings for mark in each.verdict.firsts
        }
        would_scale = any(
            each.verdict.firsts.keys() & each.verdict.marks.would_scale for each in found.findings
        )
        if (
            would_scale
            or places & changed
            or self.compare_replays(run, self._run(replayed=run)).findings
        ):
            return False
        self._measured.setdefault(RATIOS, set()).update(places)
        return True

    def _has_only_warmed_up(self) -> bool:
        """Whether the first run has filled a cache, and differs only in what it has besides."""
        if self.failed is None or not self.first.has_warmed_caches:
            return False
        first, second = self.runs[:2]
        if any(each.listing.kind not in ("output", "file") for each in self.failed[0].findings):
            return False
        sizes = [
            sum(
                run.path_of(each).stat().st_size
                for each in run.results.values()
                if each.kind == "output"
            )
            for run in (first, second)
        ]
        is_wordier = sizes[0] > sizes[1] or len(first.files) > len(second.files)
        return is_wordier and all(
            mark.position < 0 for each in self.failed[0].findings for mark in each.verdict.firsts
        )
