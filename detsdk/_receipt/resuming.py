"""Finding the step after which a job goes on, in a receipt that already has steps."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from detsdk._receipt.mismatch import difference_between
from detsdk._receipt.reader import Receipt, Series
from detsdk._receipt.records import SeriesKey, StepRecord
from detsdk._system import ranks

#: The fact that holds the digest of a process's weights before its first step.
START = "start"
#: How many optimizers may take turns.
_MOST_TURNS = 16
_WORLD_SIZES = (("environment", "ranks"), ("setting", "world size"))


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


def step_before_equal(receipt: Receipt, series: Series, first: StepRecord) -> int | None:
    """The same for a job whose earlier weights are unknown, if it takes a stored step again."""
    if "weights" not in first.parts:
        return None
    for index in 0, *_with_weights(receipt, series, digest_of(first.parts["weights"])):
        if not difference_between(receipt.record_at(series, series.offsets[index]), first):
            return series.steps[index] - 1
    return None


def other_layout(receipt: Receipt, key: SeriesKey, job_start: int) -> str | None:
    """Why an earlier job's receipt has no place for these steps, which it lacks, if it has none."""
    stored = [each for own, each in receipt.series.items() if own.name is None and each.steps]
    if not any(each.offsets[0] < job_start for each in stored):
        return None
    sizes = (each.value for each in receipt.facts if (each.kind, each.name) in _WORLD_SIZES)
    size = max((each for each in sizes if isinstance(each, int)), default=None)
    rank = int(key.rank) if key.rank and key.rank.isdecimal() else 0
    # Ranks that nothing counts can have been started one after the other.
    if size and rank >= size and (ranks.world_size() > 1 or not ranks.label()):
        return f"that run has no rank {rank}"
    kinds = {each.key.scope is None for each in stored if each.key.rank == key.rank}
    if kinds == {key.scope is not None} and all(each.offsets[-1] < job_start for each in stored):
        return "only one of them trains in a thread or child process"
    return None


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
