"""For `--no-lock`: which of the lock's controls a program needs, found by leaving them out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from detsdk._config.settings import CHILDREN, FILE_ORDER, HASH_ORDER, THREADS, Settings
from detsdk._libraries import all_libraries

_GROUPS = {
    HASH_ORDER: "start Python with PYTHONHASHSEED=0, or sort the set",
    FILE_ORDER: "sort each directory listing",
    THREADS: "fix the thread counts, as with OMP_NUM_THREADS",
    CHILDREN: "seed each worker, thread or task by its index",
}


class Unit(NamedTuple):
    """A control, or a group whose controls make sense only together."""

    name: str
    fix: str


def units_for(libraries: Iterable[str]) -> list[Unit]:
    """The lock's units for these libraries, in the order in which to try dropping them."""
    used = {*libraries, "python", "native"}
    chosen = (library for library in all_libraries() if library.name in used)
    specs = [s for each in chosen for s in each.specs_under(Settings()) if s.group not in _GROUPS]
    # What can stand in for another control is dropped first, and the plain seeds last.
    specs.sort(key=lambda each: (bool(each.fix), each.name.endswith(".seed")))
    singles = [
        Unit(s.name, s.fix or f"set what the lock's {s.name} does: {s.summary.replace('`', '')}")
        for s in specs
    ]
    return [*(Unit(*each) for each in reversed(_GROUPS.items())), *singles]


def needed(units: Sequence[Unit], repeats_without: Callable[[Sequence[Unit]], bool]) -> list[Unit]:
    """The units with which it repeats, and not with one less. Most are dropped many at a time."""
    dropped: list[Unit] = []

    def drop(candidates: Sequence[Unit], *, must_fail: bool) -> bool:
        if not must_fail and repeats_without([*dropped, *candidates]):
            dropped.extend(candidates)
            return True
        if len(candidates) > 1:
            half = len(candidates) // 2
            drop(candidates[half:], must_fail=drop(candidates[:half], must_fail=False))
        return False

    drop(units, must_fail=False)
    return [each for each in units if each not in dropped]
