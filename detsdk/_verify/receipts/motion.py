"""Whether a run draws from a generator while it trains."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from detsdk._receipt.mismatch import tensors_of
from detsdk._verify.receipts.pairing import Side
from detsdk._verify.receipts.shortcuts import MOST_LAYOUTS, Layout, Lines, Picker, without


class Motion:
    """Reads one series only as far as it takes to see a generator move."""

    def __init__(self, side: Side, first: int, limit: int) -> None:
        self._side, self._done, self._limit = side, side.before(first), limit
        self._tags: dict[str, str] = {}
        self._moved: set[str] = set()
        #: What picks the tags that have not moved, and what they are.
        self._still: deque[tuple[Picker, Any]] = deque(maxlen=MOST_LAYOUTS)

    def has_moved(self, name: str) -> bool:
        """Whether the generator has had two states, in the steps that there are so far."""
        receipt, series, _ = self._side
        end = self._side.before(self._limit + 1)
        while name not in self._moved and self._done < end:
            offsets = series.offsets[self._done : min(series.reach(self._done), end)]
            self._look_through(Lines(receipt.span_of(offsets), offsets), offsets)
            self._done += len(offsets)
        return name in self._moved

    def _look_through(self, lines: Lines, offsets: Sequence[int]) -> None:
        def unexplained(rows: Any, picker: Picker, tags: Any) -> Any:
            own = lines.fitting(rows, picker.layout)
            return without(rows, own[(picker(lines, own) == tags).all(axis=1)])

        rows: Any = np.arange(len(lines))
        for each in self._still:
            rows = unexplained(rows, *each) if len(rows) else rows
        while len(rows):
            picker = self._take(offsets[rows[0]], lines.tail(rows[0]))
            first, rows = rows[:1], rows[1:]
            if picker is not None:
                self._still.appendleft((picker, picker(lines, first)))
                rows = unexplained(rows, *self._still[0])

    def _take(self, offset: int, tail: bytes) -> Picker | None:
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
        return Picker(layout, places) if layout.is_known else None
