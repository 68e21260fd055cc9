"""The `batch-size` check: a row must give the same result alone and among others."""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np

from detsdk._contracts.model import CheckSkippedError
from detsdk._values.flatten import Leaves
from detsdk._verify.calls import cases
from detsdk._verify.calls.batches import Batches, picked
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.report import Check

NAME = "batch-size"
_SIZES = (2, 7, 17)  # from 16 rows on, libraries turn to other kernels
_ADVICE = (
    "Rounding comes from kernels chosen by size, and detsdk.batch_invariant(model) removes it. "
    "More than that means that rows mix: look for batch norm in training mode, or a wrong axis."
)


def check(call: CallUnderTest) -> Check:
    """Compare a few rows alone with the same rows in batches of several sizes."""
    batches = Batches(call)
    if batches.why_fixed:
        raise CheckSkippedError(f"It takes only batches of {batches.size}. {batches.why_fixed}")
    samples = batches.samples()
    try:
        label, alone = "alone", {row: batches.run([row]) for row in samples}
    except CheckSkippedError:  # as batch norm in training mode refuses one row
        label, alone = "beside its copy", {row: batches.run([row, row]) for row in samples}

    uneven: dict[str, None] = {}

    def case(name: str, rows: list[int]) -> cases.Outcome:
        together = batches.run(rows)
        places = [place for place, row in enumerate(rows) if row in alone]
        expected: Leaves = {}
        for place, array in list(together.items()):
            singles = [alone[rows[each]][place].data[:1] for each in places]
            if any(single.shape[1:] != array.data.shape[1:] for single in singles):
                del together[place]  # texts are padded to the longest
                uneven[place] = None
            else:
                first = alone[samples[0]][place]
                expected[place] = dataclasses.replace(first, data=np.concatenate(singles))
        if not expected:
            raise CheckSkippedError("The shape of a row's output depends on its batch.")
        found = picked(together, places)
        return cases.compared(name, (label, name), expected, found, batches.tolerance)

    order = list(dict.fromkeys([*samples, *range(min(batches.size, max(_SIZES)))]))
    chosen = {size: list(itertools.islice(itertools.cycle(order), size)) for size in _SIZES}
    if batches.size > 1:
        chosen[batches.size] = list(range(batches.size))
    outcomes = [cases.tried(f"in a batch of {size}", case, chosen[size]) for size in sorted(chosen)]
    reason = "The shape of its rows depends on the batch, so it was not compared."
    outcomes += [cases.skipped(place, reason) for place in uneven]
    return cases.check_of(NAME, outcomes, _ADVICE)
