"""The first place where two runs' records differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from detsdk._contracts.steps import PARTS
from detsdk._receipt.matching import Match, Tensors, match
from detsdk._receipt.packing import SHORT, unpacked
from detsdk._receipt.records import VALUE, StepRecord

ALL_PARTS = (*PARTS, VALUE)
#: What a step has computed. The other parts only tell why.
RESULTS = ("loss", "gradients", "weights", "buffers")
#: A part, and a position among its tensors.
Spot = tuple[str, int]


class PartDifference(NamedTuple):
    """The first part in which two records differ."""

    part: str
    #: The second record's name for the tensor that is nearest to the cause, if the tags tell.
    tensor: str | None
    #: All that the tags show to differ, and how many there are in the part.
    tensors: tuple[str, ...] = ()
    total: int = 0


def tensors_of(record: StepRecord, part: str) -> Tensors:
    """One part of a record."""
    names = record.names[part]
    return Tensors(names, unpacked(record.parts[part], len(names)))


def difference_between(
    ours: StepRecord, theirs: StepRecord, parts: Collection[str] = ALL_PARTS
) -> PartDifference | None:
    """How two records differ, in those of these parts that both have."""
    shared = (e for e in ALL_PARTS if e in parts and e in ours.parts and e in theirs.parts)
    matches = (
        (part, match(part, tensors_of(ours, part), tensors_of(theirs, part)))
        for part in shared
        if (ours.parts[part], ours.names[part]) != (theirs.parts[part], theirs.names[part])
    )
    return difference_in(ours, theirs, matches)


def difference_in(
    ours: StepRecord, theirs: StepRecord, matches: Iterable[tuple[str, Match]]
) -> PartDifference | None:
    """What the matches of two records' parts come to. They are in the order of `ALL_PARTS`."""
    with_one_gradient: list[str] = []
    for part, found in matches:
        names = [*(found.left[1] or found.left[0])]
        if found.is_same and part == "gradients":
            with_one_gradient = names
        if found.is_same:
            names = _changed_as_weights(ours, theirs) if part == "weights" else []
            if not names:
                continue
        # A weight that differs, and has a gradient in only one run, has been frozen or detached.
        if part == "weights" and (frozen := [e for e in with_one_gradient if e in names]):
            part, names = "gradients", frozen
        # A difference in the backward pass spreads from its layer to the earlier ones.
        nearest = names[-1 if part == "gradients" else 0] if names else None
        total = max(len(each.names[part]) for each in (ours, theirs))
        return PartDifference(part, nearest, tuple(names), total)
    return None


def moved_tensors(ours: StepRecord, theirs: StepRecord) -> Iterator[tuple[Spot, Spot]]:
    """Where each run has the tensors that are weights in one and buffers in the other."""
    for own, other in ("weights", "buffers"), ("buffers", "weights"):
        places = {name: number for number, name in enumerate(theirs.names.get(other, ()))}
        in_both = {*ours.names.get(other, ()), *theirs.names.get(own, ())}
        for number, name in enumerate(ours.names.get(own, ())):
            if name in places and name not in in_both:
                yield (own, number), (other, places[name])


def _changed_as_weights(ours: StepRecord, theirs: StepRecord) -> list[str]:
    """The tensors that one run trains, and that the other keeps as they are."""
    if not (moved := list(moved_tensors(ours, theirs))):
        return []
    a, b = ({e: tensors_of(r, e).unpacked.tags for e in r.parts} for r in (ours, theirs))
    return [ours.names[p][i] for (p, i), (q, j) in moved if a[p][i][:SHORT] != b[q][j][:SHORT]]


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


def first_mismatch(
    ours: Iterable[StepRecord], theirs: Iterable[StepRecord], parts: Collection[str] = RESULTS
) -> Mismatch | None:
    """The first difference in the results of two series of records, whose order counts."""
    for a, b in zip_longest(ours, theirs):
        if a and b and a.name is None and a.parts and b.parts:
            if result := difference_between(a, b, parts):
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
