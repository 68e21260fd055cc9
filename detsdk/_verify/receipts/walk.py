"""Going through two series up to their first difference."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from detsdk._receipt.matching import Match, match
from detsdk._receipt.mismatch import (
    ALL_PARTS,
    PartDifference,
    difference_between,
    difference_in,
    tensors_of,
)
from detsdk._receipt.records import StepRecord
from detsdk._receipt.resuming import digest_of
from detsdk._verify.receipts.motion import Motion
from detsdk._verify.receipts.pairing import ENDLESS, Block, Pair, Pool, Side, rank_order
from detsdk._verify.receipts.shortcuts import MOST_LAYOUTS, Layout, Picker, pickers_for, without


class Found(NamedTuple):
    """The first two records of a pair that differ."""

    pair: Pair
    number: int
    difference: PartDifference

    @property
    def records(self) -> tuple[StepRecord, StepRecord]:
        """Each run's record."""
        return self.pair.sides[0].record(self.number), self.pair.sides[1].record(self.number)

    @property
    def is_value(self) -> bool:
        """Whether they are of `record()`."""
        return self.pair.key.name is not None

    @property
    def step(self) -> int:
        """Their step, or the one after which the values were recorded."""
        if self.is_value:
            sides = zip(self.pair.sides, self.pair.step_shifts)
            return min(side.after_step(self.number) + shift for side, shift in sides)
        return self.number

    def order(self) -> tuple[object, ...]:
        """Sorts the one first that the others can have come from.

        A value may belong to the next step, and that step's own parts say more.
        """
        part = ALL_PARTS.index(self.difference.part)
        return self.step + self.is_value, part, rank_order(self.pair.key.rank)


@dataclass
class Remarks:
    """What was passed over. A side is 0 for the first receipt and 1 for the second."""

    #: The parts that were compared.
    parts: set[str] = field(default_factory=set)
    #: The parts that only one side has in some step.
    lone_parts: set[tuple[int, str]] = field(default_factory=set)
    #: The names that only one side has, by the side and the part.
    lone_tensors: dict[tuple[int, str], dict[str, None]] = field(default_factory=dict)
    #: The parts that only this side has digested on a GPU.
    on_device: set[tuple[int, str]] = field(default_factory=set)
    #: The generators that have other states, and never move.
    idle: set[str] = field(default_factory=set)


class Walk:
    """Compares one pair, and can go on when its receipts have grown."""

    def __init__(self, pair: Pair, remarks: Remarks, parts: Collection[str] = ALL_PARTS) -> None:
        self.pair, self._remarks, self._parts = pair, remarks, parts
        self._next = pair.first
        self._found: Found | None = None
        self._pickers: deque[tuple[Picker, Picker]] = deque(maxlen=MOST_LAYOUTS)
        self._motions = [Motion(each, pair.first, pair.limit) for each in pair.sides]
        #: Where each generator that has not moved so far first differs.
        self._idle: dict[str, Found] = {}

    def advance(self, last: int = ENDLESS) -> Found | None:
        """The first difference up to this number, among the records that there are."""
        for block in self.pair.blocks(self._next, last) if self._found is None else ():
            if self._differs_in(block):
                break
            self._next = block.first + len(block.ours)
        moved = [found for name, found in self._idle.items() if self._has_moved(name)]
        return min(filter(None, [*moved, self._found]), key=Found.order, default=None)

    def _has_moved(self, name: str) -> bool:
        return any(each.has_moved(name) for each in self._motions)

    def _differs_in(self, block: Block) -> bool:
        def unexplained(rows: Any, ours: Picker, theirs: Picker) -> Any:
            own = block.theirs.fitting(block.ours.fitting(rows, ours.layout), theirs.layout)
            is_same = (ours(block.ours, own) == theirs(block.theirs, own)).all(axis=1)
            return without(rows, own[is_same])

        rows: Any = np.arange(len(block.ours))
        for each in self._pickers:
            rows = unexplained(rows, *each) if len(rows) else rows
        while len(rows):
            row, rows = int(rows[0]), rows[1:]
            seen = self._look_at(block.first + row, block.ours.tail(row), block.theirs.tail(row))
            if isinstance(seen, Found):
                self._found = seen
                return True
            if seen is not None:
                self._pickers.appendleft(seen)
                rows = unexplained(rows, *seen)
        return False

    def _look_at(self, number: int, *tails: bytes) -> Found | tuple[Picker, Picker] | None:
        """Parse two lines. If they are the same, return what tells that of others like them."""
        records = [each.record(number) for each in self.pair.sides]
        matches = {part: self._match(number, part, records) for part in self._comparable(records)}
        if difference := difference_in(records[0], records[1], matches.items()):
            return Found(self.pair, number, difference)
        for side, (own, other) in enumerate((records, records[::-1])):
            for part, found in matches.items():
                lone = found.left[side]
                if part == "random":
                    lone = [each for each in own.names[part] if each not in other.names[part]]
                if lone:
                    known = self._remarks.lone_tensors.setdefault((side, part), {})
                    known.update(dict.fromkeys(lone))
        ours, theirs = map(Layout, records, tails)
        return pickers_for(ours, theirs, matches) if ours.is_known and theirs.is_known else None

    def _comparable(self, records: Sequence[StepRecord]) -> Iterator[str]:
        for part in (each for each in ALL_PARTS if each in self._parts):
            sides = [side for side, each in enumerate(records) if part in each.parts]
            on_device = [e for e in sides if tensors_of(records[e], part).unpacked.is_on_device]
            if len(sides) == 1:
                self._remarks.lone_parts.add((sides[0], part))
            elif len(on_device) == 1:
                self._remarks.on_device.add((on_device[0], part))
            elif sides:
                self._remarks.parts.add(part)
                yield part

    def _match(self, number: int, part: str, records: Sequence[StepRecord]) -> Match:
        ours, theirs = (tensors_of(each, part) for each in records)
        found = match(part, ours, theirs, self._idle)
        if part != "random" or found.is_same:
            return found
        for name in (each for each in found.left[1] if not self._has_moved(each)):
            difference = PartDifference(part, name, (name,), len(theirs.names))
            self._idle[name] = Found(self.pair, number, difference)
            self._remarks.idle.add(name)
        return match(part, ours, theirs, self._idle)


def first_in_pool(pool: Pool, remarks: Remarks, limit: int) -> Found | None:
    """The earliest record without an equal in the other run, if both have such a one."""
    parts = [{*each.record(each.first).parts} for each in (pool.ours[0], pool.theirs[0])]
    shared = sorted(parts[0] & parts[1] - {"random"})
    remarks.parts.update(shared)
    remarks.lone_parts.update((n, e) for n in (0, 1) for e in parts[n] - parts[1 - n])

    def entries(sides: Sequence[Side]) -> Iterator[tuple[tuple[str, ...], int, int]]:
        for which, side in enumerate(sides):
            for number, record in zip(side.series.steps, side.receipt.records(side.series)):
                if (
                    number if record.name is None else record.numbers.get("after_step", 0) + 1
                ) <= limit:
                    yield tuple(digest_of(record.parts.get(e, "")) for e in shared), number, which

    def unmatched(own: Sequence[Side], others: Sequence[Side]) -> tuple[int, Side] | None:
        counts, left = Counter(digests for digests, *_ in entries(others)), []
        for digests, *place in entries(own):
            counts[digests] -= 1
            left += [place] * (counts[digests] < 0)
        return (min(left)[0], own[min(left)[1]]) if left else None

    ours, theirs = unmatched(pool.ours, pool.theirs), unmatched(pool.theirs, pool.ours)
    if ours is None or theirs is None:
        return None
    number = theirs[0]
    pair = Pair((ours[1]._replace(shift=number - ours[0]), theirs[1]), number, limit)
    a, b = (each.record(number) for each in pair.sides)
    difference = difference_between(a, b, shared)
    return Found(pair, number, difference or PartDifference(shared[0], None))
