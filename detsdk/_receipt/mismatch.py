"""The first place where two runs' records differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from detsdk._contracts.steps import PARTS
from detsdk._receipt.matching import Match, Tensors, match
from detsdk._receipt.packing import unpacked
from detsdk._receipt.records import VALUE, StepRecord

ALL_PARTS = (*PARTS, VALUE)
#: What a step has computed. The other parts only tell why.
RESULTS = ("loss", "gradients", "weights", "buffers")


class PartDifference(NamedTuple):
    """The first part in which two records differ."""

    part: str
    #: The second record's name for the tensor that is nearest to the cause, if the tags tell.
    tensor: str | None
    #: All that the tags show to differ, and how many there are in the part.
    tensors: tuple[str, ...] = ()
    total: int = 0

    @classmethod
    def of(cls, part: str, found: Match, total: int) -> PartDifference:
        """What a match that is not the same says."""
        names = tuple(found.left[1] or found.left[0])
        # A difference in the backward pass spreads from its layer to the earlier ones.
        nearest = names[-1 if part == "gradients" else 0] if names else None
        return cls(part, nearest, names, max(total, len(names)))


def tensors_of(record: StepRecord, part: str) -> Tensors:
    """One part of a record."""
    names = record.names[part]
    return Tensors(names, unpacked(record.parts[part], len(names)))


def difference_between(
    ours: StepRecord, theirs: StepRecord, parts: Collection[str] = ALL_PARTS
) -> PartDifference | None:
    """How two records differ, in those of these parts that both have."""
    for part in ALL_PARTS:
        a, b = ours.parts.get(part), theirs.parts.get(part)
        if a is None or b is None or part not in parts:
            continue
        if (a, ours.names[part]) != (b, theirs.names[part]):
            found = match(part, tensors_of(ours, part), tensors_of(theirs, part))
            if not found.is_same:
                return PartDifference.of(part, found, len(theirs.names[part]))
    return None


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
    #: For an optimizer step that both have taken.
    difference: PartDifference | None = None

    @property
    def step(self) -> int | None:
        """The step's number, if it has one that repeats."""
        return next(each.step for each in (self.first, self.second) if each) or None


def first_mismatch(ours: Iterable[StepRecord], theirs: Iterable[StepRecord]) -> Mismatch | None:
    """The first difference in the results of two series of records, whose order counts."""
    for a, b in zip_longest(ours, theirs):
        if a and b and a.name is None and a.parts and b.parts:
            if result := difference_between(a, b, RESULTS):
                entries = _entry(a, result.part), _entry(b, result.part)
                return Mismatch(*entries, difference_between(a, b))
            continue
        by_parts = not all(each.digests for each in (a, b) if each)
        for x, y in zip_longest(_entries(a, by_parts=by_parts), _entries(b, by_parts=by_parts)):
            if not (x and y and (x.name, x.digest) == (y.name, y.digest)):
                return Mismatch(x, y)
    return None


def unordered_mismatch(ours: Iterable[StepRecord], theirs: Iterable[StepRecord]) -> Mismatch | None:
    """The earliest difference between the records of threads and tasks, which come in any order."""
    sides = iter(ours), iter(theirs)
    heads = [list(islice(each, 1)) for each in sides]
    # An old trace's records have only `digests`, and so have recorded values.
    by_parts = all(each.name is None and each.parts for head in heads for each in head)
    entries = [
        (entry for each in chain(head, rest) for entry in _entries(each, by_parts=by_parts))
        for head, rest in zip(heads, sides)
    ]
    surplus = Counter(entries[0])
    surplus.subtract(entries[1])

    def order(entry: Entry) -> tuple[object, ...]:
        return entry.step, entry.scope, RESULTS.index(entry.name) if by_parts else 0, entry

    first, second = (min(each, key=order, default=None) for each in (+surplus, -surplus))
    part = PartDifference(second.name, None) if by_parts and first and second else None
    return Mismatch(first, second, part) if first or second else None


def _entry(record: StepRecord, name: str, digest: str | None = None) -> Entry:
    step = 0 if record.scope == "" else record.step
    return Entry(step, record.scope or "", name, digest or record.parts[name].partition(" ")[0])


def _entries(record: StepRecord | None, *, by_parts: bool) -> Iterator[Entry]:
    if record is not None and by_parts:
        yield from (_entry(record, part) for part in RESULTS if part in record.parts)
    elif record is not None:
        yield from (_entry(record, *each) for each in record.digests.items())
