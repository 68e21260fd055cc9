"""Comparing one line of a run with one of another, figure by figure."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from detsdk._verify.programs.outputs import figures
from detsdk._verify.programs.outputs.benign import Benign
from detsdk._verify.programs.outputs.figures import Split
from detsdk._verify.programs.outputs.known_values import NAME, KnownValues, is_shifted
from detsdk._verify.programs.run_result import RunInputs

#: How much slower time passes in the run that shows which numbers follow it.
SLOWDOWN = 2
#: Workers' times add up to more than the run's.
_MOST_WORKERS = 16
_LONG_ID = 4  # digits


class Mark(NamedTuple):
    """A place where two lines differ: which figure of a line with this wording."""

    wording: str
    position: int

    @property
    def is_figure(self) -> bool:
        """Whether only a figure differs there, and not the text."""
        return self.position >= 0


#: They differ in more than figures.
TEXT = Mark("", -1)


@dataclass
class Marks:
    """What has been found in a listing so far."""

    unexplained: set[Mark] = field(default_factory=set)
    #: Of those, the ones that have not changed as durations and rates do when time is slowed.
    unscaled: set[Mark] = field(default_factory=set)
    #: Of those, the ones that a slower clock would change if they were measurements.
    would_scale: set[Mark] = field(default_factory=set)
    #: The kinds of difference that were set aside.
    excused: set[str] = field(default_factory=set)

    @classmethod
    def at(cls, mark: Mark) -> Marks:
        """A difference that no experiment with the clock can explain."""
        return cls({mark}, {mark}, {mark})

    def add(self, other: Marks) -> None:
        """Take in what has been found in another line."""
        for name, part in vars(self).items():
            part |= getattr(other, name)


class Lines:
    """Compares lines of two runs. It may set measurements aside only if a replay checks them."""

    def __init__(self, runs: tuple[RunInputs, RunInputs], *, sets_measurements_aside: bool) -> None:
        self.known = KnownValues(runs[0]), KnownValues(runs[1])
        self.is_lenient = sets_measurements_aside
        spans = (each.clocks.get("monotonic", each.clocks["time"]) for each in runs)
        self._longest = _MOST_WORKERS * max(end - start for start, end in spans)
        self._shifts: set[int] = set()
        if runs[1].shift is not None:
            shift = runs[1].shift - (runs[0].shift or 0)
            self._shifts = {shift, shift + runs[1].lead - runs[0].lead} - {0}

    def _without_measurements(self, line: str) -> str:
        return figures.without_measurements(line, self._longest)

    def compare(self, ours: str, theirs: str, title: str = "") -> Marks:
        """How two lines differ. `title`, a file's name, may be its numbers' only label."""
        found: tuple[list[tuple[str, str]], ...] = [], []
        a = self.known[0].without_names(ours, found[0], theirs)
        b = self.known[1].without_names(theirs, found[1], ours)
        marks = self._figures(Split.of(a), Split.of(b), title)
        if marks.unexplained and self.is_lenient:
            bare = [self._without_measurements(each) for each in (a, b)]
            if bare != [a, b]:
                excused = marks.excused
                marks = self._figures(Split.of(bare[0]), Split.of(bare[1]), title)
                marks.excused |= {Benign.MEASUREMENTS, *excused}
        marks.excused |= {kind for kind, _ in set(found[0]) ^ set(found[1])}
        # What is left is spacing, or a name that both runs were handed.
        is_explained = marks.unexplained or marks.excused or _is_only_sample(a, b)
        return marks if is_explained else Marks.at(TEXT)

    def _figures(self, ours: Split, theirs: Split, title: str) -> Marks:
        if (wording := ours.wording) != theirs.wording or len(ours.figures) != len(theirs.figures):
            return Marks.at(TEXT)
        marks = Marks()
        for position, (a, b) in enumerate(zip(ours.figures, theirs.figures)):
            if a == b:
                continue
            if (kinds := self._benign_kinds(a, b)) is not None:
                marks.excused |= kinds
            elif self.is_lenient and (
                ours.is_labelled_as_measured(position, title) or self._are_deadlines(a, b)
            ):
                marks.excused.add(Benign.MEASUREMENTS)
            else:
                marks.unexplained.add(mark := Mark(wording, position))
                if not _is_scaled(a, b):
                    marks.unscaled.add(mark)
                if not (ours.is_ratio(position) or _is_rounded_to_zero(a)):
                    marks.would_scale.add(mark)
        return marks

    def _are_deadlines(self, a: str, b: str) -> bool:
        return self.known[0].moves_with_clock(a, self.known[1], b)

    def _benign_kinds(self, a: str, b: str) -> set[str] | None:
        """The kinds of things that the runs were handed, if they are all that differs."""
        if a.startswith("digest") or b.startswith("digest"):
            return self._benign_digests(a, b)
        is_moment = ":" in a or self._are_deadlines(a, b)
        if is_moment and any(is_shifted(a, b, each) for each in self._shifts):
            return {Benign.TIMESTAMPS}
        ours, theirs = self.known[0].kinds_in(a), self.known[1].kinds_in(b)
        if len(a) < _LONG_ID and self.known[0].order_of(a) != self.known[1].order_of(b):
            return None  # in a container, process ids are as small as many results
        if len({*ours, *theirs}) == 1 and ours[0]:
            return {ours[0]}
        if re.sub(r"\d+", "", a) != re.sub(r"\d+", "", b):
            return None
        groups = zip(re.findall(r"\d+", a), re.findall(r"\d+", b), ours, theirs)
        kinds = {x if x == y else None for first, second, x, y in groups if first != second}
        return None if None in kinds or not kinds else set(filter(None, kinds))

    def _benign_digests(self, a: str, b: str) -> set[str] | None:
        (ours, our_sample), (theirs, their_sample) = _sampled(a), _sampled(b)
        if ours == theirs:  # of values that were sorted, or from a trace that has no samples
            return {Benign.ORDER} if our_sample and their_sample else set()
        pairs = list(zip(our_sample, their_sample))
        if not pairs or len(our_sample) != len(their_sample) or any(x == y for x, y in pairs):
            return None
        # A column of timestamps or ids has nothing else.
        found = [self.compare(x, y) for x, y in pairs]
        is_benign = not any(each.unexplained for each in found)
        return set().union(*(each.excused for each in found)) if is_benign else None

    def steady_part(self, line: str, side: int, title: str = "") -> str:
        """What is left of a line without all that could be excused in it."""
        line = self.known[side].without_names(line, [])
        split = Split.of(self._without_measurements(line) if self.is_lenient else line)
        kept = [
            figure
            for position, figure in enumerate(split.figures)
            if not (self.is_lenient and split.is_labelled_as_measured(position, title))
            and self.is_result(figure, side)
        ]
        return NAME.join([split.wording, *kept])

    def is_result(self, figure: str, side: int = 0) -> bool:
        """Whether a figure is nothing that the run was handed."""
        return figure.startswith("digest") or not any(self.known[side].kinds_in(figure))

    def bare(self, line: str, side: int) -> Split:
        """A line without its names and measurements. `side` is 0 or 1, for the run."""
        return Split.of(self._without_measurements(self.known[side].without_names(line, [])))


def _sampled(digest: str) -> tuple[str, list[str]]:
    whole, _, sample = digest.partition(" ~ ")
    return whole, re.findall(r"'(?:[^'\\]|\\.)*'|\S+", sample)


def _is_only_sample(a: str, b: str) -> bool:
    return " ~ " in a + b and "digest x" in a and a.partition(" ~ ")[0] == b.partition(" ~ ")[0]


def _is_scaled(a: str, b: str) -> bool:
    if not a.startswith("digest"):
        return figures.is_scaled(a, b, SLOWDOWN)
    changed = [(x, y) for x, y in zip(_sampled(a)[1], _sampled(b)[1]) if x != y]
    # Weights that grow with each pass's duration scale too, so an array must hold plain durations.
    return bool(changed) and all(
        figures.is_scaled(x, y, SLOWDOWN) and figures.is_duration(x) for x, y in changed
    )


def _is_rounded_to_zero(figure: str) -> bool:
    return not figures.is_whole(figure) and figures.value_of(figure) == 0
