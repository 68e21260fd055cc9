"""Whether a run draws from a generator while it trains."""

from __future__ import annotations

from detsdk._receipt.mismatch import tensors_of
from detsdk._verify.receipts.pairing import Side
from detsdk._verify.receipts.shortcuts import Layout, Picker, Shape, picker_of, shape_of, tails_of

_BLOCK = 1024


class Motion:
    """Reads one series only as far as it takes to see a generator move."""

    def __init__(self, side: Side, first: int, limit: int) -> None:
        self._side, self._done, self._limit = side, side.before(first), limit
        self._tags: dict[str, str] = {}
        self._moved: set[str] = set()
        #: What picks the tags that have not moved, and what they are.
        self._still: dict[Shape, tuple[Picker, object]] = {}

    def has_moved(self, name: str) -> bool:
        """Whether the generator has had two states, in the steps that there are so far."""
        receipt, series, _ = self._side
        end = self._side.before(self._limit + 1)
        while name not in self._moved and self._done < end:
            offsets = series.offsets[self._done : min(self._done + _BLOCK, end)]
            for offset, tail in zip(offsets, tails_of(receipt.lines_at(offsets))):
                known = self._still.get(shape_of(tail))
                if known is None or known[0](tail) != known[1]:
                    self._take(offset, tail)
            self._done += len(offsets)
        return name in self._moved

    def _take(self, offset: int, tail: bytes) -> None:
        record = self._side.receipt.record_at(self._side.series, offset)
        layout, places = Layout(record, tail), list[range]()
        if "random" in record.parts:
            names, unpacked = tensors_of(record, "random")
            tags = zip(names, unpacked.tags)
            self._moved.update(
                name for name, tag in tags if self._tags.setdefault(name, tag) != tag
            )
            still = (number for number, name in enumerate(names) if name not in self._moved)
            places = layout.tags("random", still)
        if layout.is_known:
            picker = picker_of(places)
            self._still[shape_of(tail)] = picker, picker(tail)
