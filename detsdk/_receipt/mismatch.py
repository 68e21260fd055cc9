"""The first place where two runs' records differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from detsdk._receipt.records import StepRecord


class Entry(NamedTuple):
    """One digest of a record."""

    #: 0 in a thread that has no key, where the count is a matter of chance.
    step: int
    scope: str
    name: str
    digest: str


class Mismatch(NamedTuple):
    """What each run has where they first differ. None if it has nothing more."""

    first: Entry | None
    second: Entry | None

    @property
    def step(self) -> int | None:
        """The step's number, if it has one that repeats."""
        return next(each.step for each in self if each) or None


def first_mismatch(ours: Iterable[StepRecord], theirs: Iterable[StepRecord]) -> Mismatch | None:
    """The first difference between two series of records, whose order counts."""
    for pair in zip_longest(ours, theirs):
        for a, b in zip_longest(*map(_entries, pair)):
            if not (a and b and (a.name, a.digest) == (b.name, b.digest)):
                return Mismatch(a, b)
    return None


def unordered_mismatch(ours: Iterable[StepRecord], theirs: Iterable[StepRecord]) -> Mismatch | None:
    """The earliest difference between the records of threads and tasks, which come in any order."""
    surplus = Counter(entry for each in ours for entry in _entries(each))
    surplus.subtract(entry for each in theirs for entry in _entries(each))
    found = Mismatch(min(+surplus, default=None), min(-surplus, default=None))
    return found if any(found) else None


def _entries(record: StepRecord | None) -> Iterator[Entry]:
    if record is not None:
        step = 0 if record.scope == "" else record.step
        yield from (Entry(step, record.scope or "", *each) for each in record.digests.items())
