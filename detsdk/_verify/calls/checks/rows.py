"""The `rows` check: equal rows of one batch must give equal results."""

from __future__ import annotations

import functools
import string
from collections.abc import Mapping

from detsdk._contracts.arrays import Array
from detsdk._verify.calls import cases
from detsdk._verify.calls.batches import Batches, picked
from detsdk._verify.report import Check

NAME = "rows"
# Kernels work in blocks of 2, 4, 8 or 16 rows, and treat what is left over apart.
_SIZES = (28, 7)
_SHIFTED = "your batch, shifted by one"
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_LONGEST_PATTERN = 64
_ADVICE = (
    "A row's result depends on its place in the batch. For the same bits everywhere, use "
    "detsdk.batch_invariant(model); with MKL, lock() removes the dependence on alignment. If the "
    "arguments were cut wrongly into rows, pass batch_axis."
)


def check_rows(batches: Batches) -> Check:
    def case(row: int, size: int, name: str) -> cases.Outcome:
        outputs = batches.run([row] * size)
        first, sides = picked(outputs, [0] * size), ("first copy", "another copy")
        return cases.compared(
            name, sides, first, dict(outputs), batches.tolerance, pattern_of(outputs)
        )

    outcomes = []
    for size in [batches.size] if batches.is_fixed else _SIZES:
        for row in batches.samples():
            name = f"row {row}, {size} times"
            outcomes.append(cases.tried(name, functools.partial(case, row, size, name)))
    if batches.size > 1:
        outcomes.append(cases.tried(_SHIFTED, functools.partial(_shifted, batches)))
    return cases.check_of(NAME, outcomes, _ADVICE)


def _shifted(batches: Batches) -> cases.Outcome:
    """Every row of the user's own batch, one place further on."""
    rows = list(range(batches.size))
    moved = picked(batches.run([rows[-1], *rows[:-1]]), [*rows[1:], 0])
    sides = "in its place", "one place on"
    return cases.compared(_SHIFTED, sides, dict(batches.run(rows)), moved, batches.tolerance)


def pattern_of(outputs: Mapping[str, Array]) -> str:
    """Equal letters stand for rows with the same bits."""
    seen: dict[bytes, int] = {}
    count = min(_LONGEST_PATTERN, *(len(each.data) for each in outputs.values()))
    rows = (
        b"".join(each.data[n : n + 1].tobytes() for each in outputs.values()) for n in range(count)
    )
    numbers = [seen.setdefault(row, len(seen)) for row in rows]
    return "".join(_LETTERS[number] if number < len(_LETTERS) else "*" for number in numbers)
