"""Comparing lines without parsing them, which would take minutes for a million steps.

The lines that refer to one line of names have each digest and tag in the same place. So two
records that are found the same tell which bytes decide that for the lines after them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter

from detsdk._receipt.matching import Match
from detsdk._receipt.mismatch import tensors_of
from detsdk._receipt.records import StepRecord

#: Lines of one shape have one layout: the number of their names, and their length from there.
Shape = tuple[bytes, int]
Picker = Callable[[bytes], object]
_NAMES, _NUMBER = b',"names":', 12


def tails_of(lines: Sequence[bytes]) -> list[bytes]:
    """Each line from the number of its names on. Empty if detsdk has not written it so."""
    return [each.partition(_NAMES)[2] for each in lines]


def shape_of(tail: bytes) -> Shape:
    """A tail's shape."""
    return tail[:_NUMBER], len(tail)


class Layout:
    """Where a record's digests and tags are in the tail of its line."""

    def __init__(self, record: StepRecord, tail: bytes) -> None:
        self._record = record
        keys = {part: f'"{part}":"'.encode(errors="replace") for part in record.parts}
        found = {part: tail.find(key) for part, key in keys.items()}
        self._starts = {part: found[part] + len(key) for part, key in keys.items()}
        #: Whether the line is as detsdk writes it.
        self.is_known = bool(tail) and all(
            found[part] >= 0 and tail.startswith(text.encode(errors="replace"), self._starts[part])
            for part, text in record.parts.items()
        )

    def digest(self, part: str) -> range:
        """The bytes of a part's digest."""
        start = self._starts[part]
        return range(start, start + self._record.parts[part].index(" "))

    def width(self, part: str) -> int:
        """How many bytes a part's tags have."""
        return tensors_of(self._record, part).unpacked.width

    def tags(self, part: str, positions: Iterable[int], most: int | None = None) -> list[range]:
        """The bytes of some tags, or the first few of each."""
        first, width = self.digest(part).stop + 1, self.width(part)
        starts = (first + each * width for each in positions)
        return [range(start, start + (most or width)) for start in starts]


def picker_of(places: Sequence[range]) -> Picker:
    """A function that picks these bytes from a tail."""
    return itemgetter(slice(0), *(slice(each.start, each.stop) for each in places))


def pickers_for(
    ours: Layout, theirs: Layout, matches: Mapping[str, Match]
) -> tuple[Picker, Picker]:
    """Two functions that give equal results only for tails that are the same as these are."""
    places: list[tuple[range, range]] = []
    for part, found in matches.items():
        width = min(ours.width(part), theirs.width(part))
        pairs = [(ours.digest(part), theirs.digest(part))] * found.is_by_digest
        pairs += zip(
            ours.tags(part, (i for i, _ in found.pairs), width),
            theirs.tags(part, (j for _, j in found.pairs), width),
        )
        for a, b in pairs:
            if places and (places[-1][0].stop, places[-1][1].stop) == (a.start, b.start):
                before = places.pop()
                places.append((range(before[0].start, a.stop), range(before[1].start, b.stop)))
            else:
                places.append((a, b))
    return picker_of([a for a, _ in places]), picker_of([b for _, b in places])
