"""Choosing between tiles and single rows by trying the model, and keeping watch afterwards."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

from detsdk._core import heritage
from detsdk._core.errors import DetsdkError
from detsdk._core.harness import Function
from detsdk._invariance.rows import Rows, holds_floats
from detsdk._invariance.tiles import Output, Tiles
from detsdk._verify.arrays import Leeway
from detsdk._verify.difference import Difference

#: Rounds of three tiles. A cheap model gets more, since few of its values may show a fault.
_LEAST_ROUNDS, _MOST_ROUNDS, _SECONDS = 2, 24, 0.25


def _is_more_than_rounding(difference: Difference) -> bool:
    if difference.non_finite is not None:  # they are floats
        return difference.status == "different"
    # Rounding can flip a few labels, and end a generated text elsewhere.
    return (difference.differing or 0) > max(2, (difference.total or 0) // 4)


class Plan:
    """For one function and one signature of its arguments."""

    def __init__(self, function: Function, rows: Rows, tile: int, leeway: Leeway) -> None:
        self._tiles, self._leeway = Tiles(function, rows.arrays), leeway
        self._calls = itertools.count(1)
        self.tile = tile
        try:
            self._is_flexible = self._tiles.find_layout(rows, tile)
        except Exception:
            if tile == 1:
                raise
            self.tile = 1  # a model that was exported for one row
        if self.tile != tile:
            self._is_flexible = self._tiles.find_layout(rows, 1)
        if self.tile == 1:
            self._require_repeating(rows)
        elif not self._are_tiles_enough(rows):
            self._fall_back(rows)

    def _require_repeating(self, rows: Rows) -> None:
        first, second = (self._tiles.run(rows, [0] * self.tile) for _ in range(2))
        if self._tiles.differences(first, second):
            raise DetsdkError(
                "The model gives other results for the same input, so no batching can make it "
                "invariant. Switch it to inference; detsdk.verify(model, x) finds the cause."
            )

    def _fall_back(self, rows: Rows) -> None:
        if not self._is_flexible:
            raise DetsdkError(
                f"The model takes only {self.tile} rows at once, and a row's result depends on its "
                "position among them. Export it for one row, or for any number."
            )
        self.tile = 1
        self._require_repeating(rows)

    def _agree(self, rows: Rows, first: Output, second: Output) -> bool:
        """Raises at more than rounding, since single rows would then compute something else."""
        if not self._tiles.differences(first, second):
            return True
        for difference in self._tiles.differences(first, second, self._leeway):
            if _is_more_than_rounding(difference):
                self._require_repeating(rows)
                raise DetsdkError(
                    f"A row's result depends on the other rows by more than rounding "
                    f"({difference.first} against {difference.second}). If the rows are on another "
                    "axis, pass batch_axis=. To compute each as if it were alone, pass tile=1."
                )
        return False

    def _are_tiles_enough(self, rows: Rows) -> bool:
        own = [each % rows.size for each in range(self.tile)]
        first = self._tiles.run(rows, own)
        if self._is_flexible:
            pair = self._tiles.run(rows, own[:2])
            self._agree(rows, self._tiles.picked(first, [0, 1]), pair)  # rounding is expected
        # Labels alone would hide rounding until the day that it flips one.
        is_blind = self._is_flexible and not any(map(holds_floats, self._tiles.batched(first)))
        start = time.monotonic()
        for number, (pool, order, output) in enumerate(self._samples(rows, own, first), 1):
            if not self._holds_for(pool, order, output, number) or is_blind:
                return False
            if number >= _LEAST_ROUNDS and time.monotonic() - start > _SECONDS:
                break
        return True

    def _samples(
        self, rows: Rows, own: Sequence[int], first: Output
    ) -> Iterator[tuple[Rows, Sequence[int], Output]]:
        yield rows, own, first
        for seed in range(1, _MOST_ROUNDS):
            try:
                pool = rows.made_up(self.tile, seed)
                output = self._tiles.run(pool, range(self.tile))
            except Exception:  # noqa: BLE001  # the model need not accept made-up rows
                return
            yield pool, range(self.tile), output

    def _holds_for(self, pool: Rows, order: Sequence[int], output: Output, number: int) -> bool:
        """Each row at another position, and then one row at every position, with no neighbours."""
        places = range(self.tile)
        shift = 1 + (number - 1) % (self.tile - 1)
        for moved in [(each + shift) % self.tile for each in places], [shift] * self.tile:
            other = self._tiles.run(pool, [order[each] for each in moved])
            self._tiles.require_same_rest(output, other)
            if not self._agree(pool, self._tiles.picked(output, moved), other):
                return False
        return True

    def run(self, rows: Rows) -> Any:
        tile, outputs = self.tile, []
        # Real rows can take paths that the first did not. Calls 2, 4, 8, ... try one more tile.
        number = next(self._calls) if rows.size > 1 else 0
        is_sampled = number > 1 and number & (number - 1) == 0
        for start in range(0, rows.size, tile):
            count = min(tile, rows.size - start)
            places = [each % count for each in range(tile)]
            output = self._tiles.run(rows, [start + each for each in places])
            # The padding repeats the rows, so it is a free check.
            holds = count == tile or self._agree(rows, self._tiles.picked(output, places), output)
            if holds and is_sampled and start == 0 and tile > 1:
                place = number.bit_length() % count
                alone = self._tiles.run(rows, [place] * tile)
                holds = self._agree(rows, self._tiles.picked(output, [place] * tile), alone)
            if not holds:
                return self._run_singly(rows)
            outputs.append(self._tiles.picked(output, range(count)) if count < tile else output)
        return self._tiles.joined(outputs)

    def _run_singly(self, rows: Rows) -> Any:
        heritage.complain(
            "batch_invariant has met rows whose results depend on their tile, and computes single "
            "rows from now on. Earlier results can differ from later ones by rounding. To avoid "
            "that, pass tile=1."
        )
        self._fall_back(rows)
        return self.run(rows)
