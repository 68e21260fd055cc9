"""What a selftest program imports. Each case is a top-level function of the device's name.

The decorators only mark it. They are read from the program's source, so that no framework is
imported to list the cases, and their arguments must be literals.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import TypeVar

import detsdk

F = TypeVar("F", bound=Callable[[str], object])


class SkipError(Exception):
    """The case cannot run here, for the reason given."""


def repeats(*controls: str, calls: int = 4) -> Callable[[F], F]:
    """Mark a case that returns NumPy arrays, which should vary unless these controls are applied.

    It is called `calls` times in each of two plain and two locked processes.
    """
    return lambda case: case


def check(*controls: str, fresh: bool = False) -> Callable[[F], F]:
    """Mark a case that locks for itself, asserts, and returns what it has seen in a few words.

    With `fresh` it gets a process in which no other case has run.
    """
    return lambda case: case


def benchmark() -> Callable[[F], F]:
    """Mark a case that returns figures by name. Nothing else runs meanwhile."""
    return lambda case: case


def lock(**options: object) -> detsdk.LockReport:
    """Lock without the audit, whose findings are no fault of the device's."""
    return detsdk.lock(0, skip=["audit"], **options)  # type: ignore[arg-type]


def seconds_of(work: Callable[[], object], times: int = 5) -> float:
    """The median time of some work that waits for the device, after one call to warm up."""
    spans = []
    for _ in range(times + 1):
        start = time.perf_counter()
        work()
        spans.append(time.perf_counter() - start)
    return statistics.median(spans[1:])
