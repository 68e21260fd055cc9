"""Finding an `itertools.cycle` over a loader, whose kept batches no snapshot holds."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Callable, Collection, Iterator
from types import FrameType

from detsdk._python.objects import instances_of

REASON = (
    "itertools.cycle() hands out the batches of its first pass again, which a resumed run does not "
    "have; write `while True: yield from loader` in its place"
)
_DEEPEST = 8
_NO_BATCHES = (str, int, float, type(None))


def _reads_from(start: object, is_pass: Callable[[object], bool]) -> bool:
    """Follow the iterators that wrap another, such as `enumerate` and generators."""
    level = [start]
    for _ in range(_DEEPEST):
        inner = {id(each): each for each in gc.get_referents(*level)}.values()
        level = [each for each in inner if issubclass(type(each), (Iterator, FrameType, tuple))]
        if any(map(is_pass, level)):
            return True
    return False


def any_over(is_pass: Callable[[object], bool], lengths: Collection[int]) -> bool:
    """Return whether a cycle has kept batches of a pass that is under way, or that has ended.

    After its first round a cycle has let go of the iterator, so it is known by the `lengths`.
    """
    for cycle in instances_of(itertools.cycle):
        held = gc.get_referents(cycle)
        if not (kept := next((each for each in held if type(each) is list), None)):
            continue
        if any(issubclass(type(each), Iterator) for each in held):
            if _reads_from(cycle, is_pass):
                return True
        elif len(kept) in lengths and not issubclass(type(kept[0]), _NO_BATCHES):
            return True
    return False
