"""Finding the step after which a job goes on, in a receipt that already has steps."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from detsdk._receipt.mismatch import difference_between
from detsdk._receipt.reader import Receipt, Series
from detsdk._receipt.records import StepRecord

#: The fact that holds the digest of a process's weights before its first step.
START = "start"
#: How many optimizers may take turns.
_MOST_TURNS = 16


def digest_of(packed: str) -> str:
    """The digest of a whole part, without its tags."""
    return packed.partition(" ")[0]


def step_before(
    receipt: Receipt, series: Series, first: StepRecord, start: str | None, counted: int = 0
) -> int | None:
    """The stored step after which `first` was taken, or None if that is unknown.

    It is 0 for a job that has begun anew.

    Args:
        receipt: The open receipt.
        series: Its steps.
        first: The first step of the job that may have been resumed.
        start: The digest of that job's weights before this step, if it is known.
        counted: The steps that the job's snapshot has counted, if it has restored one.
    """
    # A snapshot that is taken just before its step is marked has counted one too few.
    for step in (counted, counted + 1) if counted else ():
        offset = series.offset_of(step + 1)
        if offset and not difference_between(receipt.record_at(series, offset), first):
            return step
    found = _by_weights(receipt, series, first, start) if start else None
    return counted if counted and found != counted + 1 else found


def _by_weights(receipt: Receipt, series: Series, first: StepRecord, start: str) -> int | None:
    starts = [each for each in receipt.facts if each.kind == START and each.step == 1]
    if any(each.rank == series.key.rank and each.value == start for each in starts):
        return 0
    found = None
    for index in _with_weights(receipt, series, start):
        later = range(index + 1, min(index + 1 + _MOST_TURNS, len(series.steps)))
        stored = [receipt.record_at(series, series.offsets[each]) for each in later]
        if same := next((each for each in stored if not difference_between(each, first)), None):
            return same.step - 1
        if found is None:
            # With several optimizers, the next step is the next turn of this one.
            turns = (e.step - 1 for e in stored if e.names.get("weights") == first.names["weights"])
            found = next(turns, series.steps[-1 if len(later) < _MOST_TURNS else index])
    return found


def _with_weights(receipt: Receipt, series: Series, digest: str) -> Iterator[int]:
    """The latest few steps that have left these weights. A step need not change them."""
    wanted = f'"weights":"{digest} '.encode()
    found: deque[int] = deque(maxlen=_MOST_TURNS)
    start = 0
    while start < len(series.offsets):
        offsets = series.offsets[start : series.reach(start)]
        if wanted in receipt.span_of(offsets):
            found += (n for n, at in enumerate(offsets, start) if wanted in receipt.line_at(at))
        start += len(offsets)
    return reversed(found)
