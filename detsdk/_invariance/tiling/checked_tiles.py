"""Choosing between tiles and single rows by trying the model, and keeping watch afterwards."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from detsdk._invariance.rows import Rows, holds_floats
from detsdk._invariance.tiling.tiles import Output, Tiles
from detsdk._random import lock_state
from detsdk._values.arrays import Tolerance
from detsdk._values.difference import Difference
from detsdk._values.models import bytes_in
from detsdk.errors import DetsdkError, Message, UsageError

#: Rounds of three tiles. A small model gets more, since few of its values may show a fault.
#: The clock must have no say, or two replicas could decide differently.
_LEAST_ROUNDS, _MOST_ROUNDS, _BYTES_FOR_ALL_ROUNDS = 2, 24, 1 << 26
_LATE_FALLBACK = Message(
    "batch_invariant has met rows whose results depend on their tile, and computes single rows "
    "from now on. Earlier results can differ from later ones by rounding. To avoid that, pass "
    "tile=1.",
    code="tiles-abandoned",
)
_NAMING = "batch_axis=, as in batch_axis={0: 0, 'mask': 0}"


def _is_more_than_rounding(difference: Difference) -> bool:
    if difference.non_finite is not None:  # they are floats
        return difference.status == "different"
    # Rounding can flip a few labels, and end a generated text elsewhere.
    return (difference.differing or 0) > max(2, (difference.total or 0) // 4)


class CheckedTiles:
    """Runs tiles for as long as they are seen to be invariant, and then single rows."""

    def __init__(
        self, tiles: Tiles, rows: Rows, tile: int, tolerance: Tolerance, weight_bytes: int
    ) -> None:
        self._tiles, self._tolerance, self._weight_bytes = tiles, tolerance, weight_bytes
        self._calls = itertools.count(1)
        #: How many of the user's rows have been tried together.
        self._rows_tried = 0
        self._has_matched_plain_call = False
        #: Batches of these sizes cannot be compared with a plain call.
        self._unfit_sizes = {1}
        self._refusal: str | None = None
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

    def _refuse(self, message: str) -> NoReturn:
        """Raise, now and at every later call, since those are only sampled."""
        self._refusal = message
        raise DetsdkError(message, code="rows-mix")

    def _require_repeating(self, rows: Rows) -> None:
        first, second = (self._tiles.run(rows, [0] * self.tile) for _ in range(2))
        if self._tiles.differences(first, second):
            raise DetsdkError(
                "The model gives other results for the same input, so no batching can make it "
                "invariant. Switch it to inference; detsdk.verify(model, x) finds the cause.",
                code="not-repeatable",
            )

    def _fall_back(self, rows: Rows) -> None:
        if not self._is_flexible:
            self._refuse(
                f"The model takes only {self.tile} rows at once, and a row's result depends on its "
                "position among them. Export it for one row, or for any number."
            )
        self.tile = 1
        self._require_repeating(rows)

    def _agree(self, rows: Rows, first: Output, second: Output) -> bool:
        """Whether the bits are equal. More than rounding raises: single rows would not fix it."""
        if not self._tiles.differences(first, second):
            return True
        for difference in self._tiles.differences(first, second, self._tolerance):
            if _is_more_than_rounding(difference):
                self._require_repeating(rows)
                self._refuse(
                    f"A row's result depends on the other rows by more than rounding "
                    f"({difference.first} against {difference.second}). If the rows are on another "
                    f"axis, or an argument has none, pass {_NAMING}. To compute each row as if "
                    "it were alone, pass tile=1."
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
        samples = itertools.islice(self._samples(rows, own, first), self._rounds(rows, first))
        return all(
            self._holds_for(*sample, number) and not is_blind
            for number, sample in enumerate(samples, 1)
        )

    def _rounds(self, rows: Rows, output: Output) -> int:
        if self._rows_tried:
            return _LEAST_ROUNDS
        inputs = sum(bytes_in(part) for _, part, _ in rows.batched()) // rows.size * self.tile
        size = self._weight_bytes + inputs + sum(map(bytes_in, output.parts))
        return max(_LEAST_ROUNDS, _BYTES_FOR_ALL_ROUNDS // size)

    def _samples(
        self, rows: Rows, own: Sequence[int], first: Output
    ) -> Iterator[tuple[Rows, Sequence[int], Output]]:
        # Twice, with another row alone: one that holds the batch's maximum would show nothing.
        yield from [(rows, own, first)] * min(2, rows.size)
        for seed in range(1, _MOST_ROUNDS):
            try:
                pool = rows.made_up(self.tile, seed)
                output = self._tiles.run(pool, range(self.tile))
            except Exception:  # noqa: BLE001  # the model need not accept made-up rows
                return
            yield pool, range(self.tile), output

    def _holds_for(self, pool: Rows, order: Sequence[int], output: Output, number: int) -> bool:
        """Whether the rows keep their bits at other positions, and one does among its copies."""
        places = range(self.tile)
        shift = 1 + (number - 1) % (self.tile - 1)
        for moved in [(each + shift) % self.tile for each in places], [shift] * self.tile:
            other = self._tiles.run(pool, [order[each] for each in moved])
            self._tiles.require_same_rest(output, other)
            if not self._agree(pool, self._tiles.picked(output, moved), other):
                return False
        return True

    def run(self, rows: Rows) -> Any:
        if self._refusal:
            self._refuse(self._refusal)
        self._try_if_new(rows)
        output = self._in_tiles(rows)
        is_first = rows.may_have_taken_too_much() and not self._has_matched_plain_call
        if rows.size not in self._unfit_sizes and (is_first or rows.may_have_left_rows()):
            self._require_plain_result(rows, output)
        return self._tiles.rebuilt(output)

    def _try_if_new(self, rows: Rows) -> None:
        """Test the first call, and the first larger ones: rows made up from one are too alike."""
        count = min(rows.size, self.tile)
        if self.tile == 1 or count <= self._rows_tried:
            return
        if count < min(2 * self._rows_tried, self.tile):
            return
        if not self._are_tiles_enough(rows):
            if self._rows_tried:
                lock_state.report_problem(_LATE_FALLBACK)
            self._fall_back(rows)
        self._rows_tried = count

    def _require_plain_result(self, rows: Rows, output: Output) -> None:
        """Compare with a plain call, since nothing else shows arguments that were cut wrongly."""
        try:
            plain = self._tiles.run(rows, range(rows.size))
        except Exception:
            if self._is_flexible:
                raise
            self._unfit_sizes.add(rows.size)
            return
        for each in self._tiles.differences(plain, output, self._tolerance):
            if each.what != "values" or _is_more_than_rounding(each):
                raise UsageError(
                    f"Row by row, the model gives another result ({each.second}) than for the "
                    f"whole batch ({each.first}). Name the batched arguments with {_NAMING}.",
                    code="unclear-rows",
                )
        self._has_matched_plain_call = True

    def _in_tiles(self, rows: Rows) -> Output:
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
                lock_state.report_problem(_LATE_FALLBACK)
                self._fall_back(rows)
                return self._in_tiles(rows)
            outputs.append(self._tiles.picked(output, range(count)) if count < tile else output)
        return self._tiles.joined(outputs)
