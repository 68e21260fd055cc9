"""Which series of two receipts belong together, and which of their records."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from detsdk._receipt import resuming
from detsdk._receipt.reader import Receipt, Series
from detsdk._receipt.records import SeriesKey, StepRecord
from detsdk._verify.receipts.shortcuts import Lines

#: Beyond every step.
ENDLESS = 1 << 65


class Side(NamedTuple):
    """One run's series, in the count that both runs share."""

    receipt: Receipt
    series: Series
    #: What is added to its own count.
    shift: int = 0

    @property
    def first(self) -> int:
        """The number of its first record."""
        return self.series.steps[0] + self.shift

    @property
    def last(self) -> int:
        """The number of its last record."""
        return self.series.steps[-1] + self.shift

    def before(self, number: int) -> int:
        """How many of its records come before this number."""
        return bisect.bisect_left(self.series.steps, number - self.shift)

    def record(self, number: int) -> StepRecord:
        """The record with this number, which it must have."""
        return self.receipt.record_at(self.series, self.series.offsets[self.before(number)])

    def after_step(self, number: int) -> int:
        """The step after which this value was recorded, in the run's own count."""
        step = self.record(number).numbers.get("after_step", 0)
        return int(step) if 0 <= step < ENDLESS else 0

    def first_value_from(self, step: int) -> int:
        """The number of the first value that was recorded after this step or a later one."""
        low, high = 0, len(self.series.steps)
        while low < high:
            middle = (low + high) // 2
            if self.after_step(self.series.steps[middle] + self.shift) < step:
                low = middle + 1
            else:
                high = middle
        return (
            self.series.steps[low] + self.shift if low < len(self.series.steps) else self.last + 1
        )


class Block(NamedTuple):
    """The lines that both runs have for some numbers that follow each other."""

    first: int
    ours: Lines
    theirs: Lines


class Pair(NamedTuple):
    """Two series that are compared record by record."""

    sides: tuple[Side, Side]
    #: The numbers that are to be compared. Either side may lack some.
    first: int
    limit: int
    #: For values: what is added to each run's count of steps.
    step_shifts: tuple[int, int] = (0, 0)

    @property
    def key(self) -> SeriesKey:
        """The second run's key."""
        return self.sides[1].series.key

    @property
    def last(self) -> int:
        """The last number that both can have."""
        return min(self.limit, *(each.last for each in self.sides))

    def blocks(self, first: int = 0, last: int = ENDLESS) -> Iterator[Block]:
        """All that both have between two numbers."""
        number, last = max(first, self.first), min(last, self.last)
        while number <= last:
            at = [(each, each.before(number)) for each in self.sides]
            if (later := max(each.series.steps[i] + each.shift for each, i in at)) > number:
                number = later
                continue
            size = min(last + 1 - number, *(each.series.reach(i) - i for each, i in at))
            while any(each.before(number + size) - i < size for each, i in at):
                size //= 2
            places = ((each.receipt, each.series.offsets[i : i + size]) for each, i in at)
            yield Block(number, *(Lines(receipt.span_of(own), own) for receipt, own in places))
            number += size


class Pool(NamedTuple):
    """The series of threads or children that have no one partner, and so no order."""

    ours: Sequence[Side]
    theirs: Sequence[Side]


@dataclass
class Pairing:
    """All the series of two receipts."""

    pairs: list[Pair] = field(default_factory=list)
    pools: list[Pool] = field(default_factory=list)
    #: Those that the other receipt has nothing for.
    lone: list[Side] = field(default_factory=list)

    @property
    def of_steps(self) -> list[Pair]:
        """The pairs that are not of recorded values."""
        return [each for each in self.pairs if each.key.name is None]


class Pairer:
    """Pairs two receipts, again whenever one has grown."""

    def __init__(self, first: Receipt, second: Receipt, steps: int | None) -> None:
        self.receipts, self._limit = (first, second), steps or ENDLESS
        self._shifts: dict[tuple[SeriesKey, SeriesKey], tuple[int, int]] = {}

    def pairing(self) -> Pairing:
        """The series as they are now."""
        groups: dict[SeriesKey, list[dict[str | None, Side]]] = defaultdict(lambda: [{}, {}])
        for number, receipt in enumerate(self.receipts):
            for key, series in receipt.series.items():
                if series.steps:
                    groups[key._replace(scope=None)][number][key.scope] = Side(receipt, series)
        result = Pairing()
        for key in sorted(groups, key=lambda key: (key.name is not None, rank_order(key.rank))):
            ours, theirs = groups[key]
            found = [(ours.pop(e), theirs.pop(e)) for e in list(ours) if e != "" and e in theirs]
            if len(ours) == len(theirs) == 1 and "" not in (*ours, *theirs):  # it has moved
                found.append((ours.popitem()[1], theirs.popitem()[1]))
            for a, b in found:
                is_value = key.name is not None
                result.pairs.append(self._of_values(a, b, result) if is_value else self._of(a, b))
            if ours and theirs:
                result.pools.append(Pool(list(ours.values()), list(theirs.values())))
            else:
                result.lone += [*ours.values(), *theirs.values()]
        return result

    def _of(self, a: Side, b: Side) -> Pair:
        keys = a.series.key, b.series.key
        if keys not in self._shifts:
            later = _steps_before(a, b)
            self._shifts[keys] = (0, later) if later is not None else (_steps_before(b, a) or 0, 0)
        a, b = (each._replace(shift=n) for each, n in zip((a, b), self._shifts[keys]))
        return Pair((a, b), max(a.first, b.first), self._limit)

    def _of_values(self, a: Side, b: Side, so_far: Pairing) -> Pair:
        """Values go by their order, among the steps that are compared."""
        own = (each for each in so_far.of_steps if each.key == b.series.key._replace(name=None))
        if (steps := next(own, None)) is None:
            return Pair((a, b), 1, ENDLESS)
        shifts = steps.sides[0].shift, steps.sides[1].shift
        first, limit = 1, ENDLESS
        if steps.sides[0].first != steps.sides[1].first:
            starts = [e.first_value_from(steps.first - n) for e, n in zip((a, b), shifts)]
            first = max(starts)
            a, b = (each._replace(shift=first - n) for each, n in zip((a, b), starts))
        lasts = {each.last for each in steps.sides}
        # What a run records as it ends has no equal in one that goes on.
        if (end := self._limit if len(lasts) == 1 else min(self._limit, *lasts)) < ENDLESS:
            ends = [each.first_value_from(end - n) for each, n in zip((a, b), shifts)]
            has_all = all(number <= each.last for each, number in zip((a, b), ends))
            limit = (min(ends) if has_all else max(ends)) - 1
        return Pair((a, b), first, limit, shifts)


def rank_order(rank: str | None) -> tuple[int, str]:
    """Sorts rank 10 after rank 9."""
    return len(rank or ""), rank or ""


def start_of(side: Side) -> tuple[int, str] | None:
    """The first step that its job has taken, and the digest of the weights before that."""
    key = side.series.key
    facts = (e for e in side.receipt.facts if e.kind == resuming.START and e.rank == key.rank)
    return next(((each.step, str(each.value)) for each in facts if key.scope is None), None)


def _steps_before(whole: Side, resumed: Side) -> int | None:
    """After which step of one run the other begins, if it counts anew from that step's weights."""
    start = start_of(resumed)
    if start is None or start[0] != 1 or resumed.first != 1:
        return None
    if "weights" not in (first := resumed.record(1)).names:
        return None
    return resuming.step_before(whole.receipt, whole.series, first, start[1])
