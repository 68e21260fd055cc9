"""What a `cache()` in a pipeline means for a resume. A new process has to fill it again."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Iterable
from typing import Any

_IS_DRAWN = "_detsdk_is_drawn"
#: The caches that hold numbers from a generator outside the pipeline.
drawn: weakref.WeakSet[Any] = weakref.WeakSet()


class Reach(enum.Enum):
    """How much of a dataset a whole pass over a pipeline reads."""

    ALL = enum.auto()
    PART = enum.auto()
    UNKNOWN = enum.auto()


def is_cache(dataset: Any) -> bool:
    return type(dataset).__name__.endswith("CacheDataset")


def is_in_memory(cache: Any) -> bool:
    return bool(not cache._filename.numpy())


def reach_below(dataset: Any, reach: Reach) -> Reach:
    """Return how much of its input a dataset reads, of which this much is read."""
    kind = type(dataset).__name__
    if kind == "_TakeDataset":
        return Reach.PART
    if kind == "_ShuffleDataset" and reach is not Reach.ALL:  # it reads ahead
        is_drained = 0 <= int(dataset._input_dataset.cardinality()) <= int(dataset._buffer_size)
        return Reach.ALL if is_drained else Reach.UNKNOWN
    return reach


def note_filled(caches: Iterable[Any], before: dict[str, Any], after: dict[str, Any]) -> None:
    """Note whether the generators outside a pipeline have moved while it filled these."""
    states = before.get("generators", {}).items()
    has_moved = before["variables"] != after["variables"] or any(
        after["generators"].get(name, state) != state for name, state in states
    )
    for cache in caches:
        vars(cache)[_IS_DRAWN] = has_moved
        if has_moved:
            drawn.add(cache)


def is_noted(cache: Any) -> bool:
    return _IS_DRAWN in vars(cache)
