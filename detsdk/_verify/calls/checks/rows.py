"""The `rows` check: equal rows of one batch must give equal results."""

from __future__ import annotations

import string
from collections.abc import Mapping

from detsdk._contracts.arrays import Array
from detsdk._verify.calls import cases
from detsdk._verify.calls.batches import Batches, picked
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.report import Check

NAME = "rows"
# Kernels work in blocks of 2, 4, 8 or 16 rows, and treat what is left over apart.
_SIZES = (28, 7)
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_LONGEST_PATTERN = 64
_ADVICE = (
    "Kernels treat a batch's last rows apart. detsdk.batch_invariant(model) gives the same bits "
    "everywhere; with MKL, lock() removes the dependence on alignment. If the arguments were cut "
    "wrongly into rows, pass batch_axis."
)


def check(call: CallUnderTest) -> Check:
    """Compare copies of a row with each other, and the user's batch with itself shifted."""
    batches = Batches(call)
    outcomes = [
        cases.tried(f"row {row}, {size} times", _copies, batches, row, size)
        for size in ([batches.size] if batches.why_fixed else _SIZES)
        for row in batches.samples()
    ]
    if batches.size > 1:
        outcomes.append(cases.tried("your batch, shifted by one", _shifted, batches))
    return cases.check_of(NAME, outcomes, _ADVICE)


def _copies(name: str, batches: Batches, row: int, size: int) -> cases.Outcome:
    outputs = batches.run([row] * size)
    first, sides = picked(outputs, [0] * size), ("first copy", "another copy")
    return cases.compared(name, sides, first, dict(outputs), batches.tolerance, pattern_of(outputs))


def _shifted(name: str, batches: Batches) -> cases.Outcome:
    rows = list(range(batches.size))
    moved = picked(batches.run([rows[-1], *rows[:-1]]), [*rows[1:], 0])
    sides = "in its place", "one place on"
    return cases.compared(name, sides, dict(batches.run(rows)), moved, batches.tolerance)


def pattern_of(outputs: Mapping[str, Array]) -> str:
    """A letter for each row, the same for rows with the same bits."""
    seen: dict[bytes, int] = {}
    count = min(_LONGEST_PATTERN, *(len(each.data) for each in outputs.values()))
    rows = (
        b"".join(each.data[n : n + 1].tobytes() for each in outputs.values()) for n in range(count)
    )
    numbers = [seen.setdefault(row, len(seen)) for row in rows]
    return "".join(_LETTERS[number] if number < len(_LETTERS) else "*" for number in numbers)
