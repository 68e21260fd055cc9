"""A check is made of cases, each of which compares two results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from detsdk._contracts.model import CheckSkippedError
from detsdk._values.arrays import Tolerance
from detsdk._values.compare import compare
from detsdk._values.difference import Difference
from detsdk._values.flatten import Leaves, count_results
from detsdk._verify.report import KEPT_DIFFERENCES, Case, Check, status_of

_WORST_FIRST = ("different", "rounding", "identical", "skipped")


@dataclass(frozen=True)
class Outcome:
    """A case, with the differences behind its status."""

    case: Case
    #: What the differences' `first` and `second` come from.
    sides: tuple[str, str] = ("", "")
    differences: Sequence[Difference] = ()
    compared: int = 0


def compared(
    name: str,
    sides: tuple[str, str],
    first: Leaves,
    second: Leaves,
    tolerance: Tolerance,
    pattern: str | None = None,
) -> Outcome:
    """The case of two results, of which `first` is trusted."""
    found = sorted(compare(first, second, tolerance), key=lambda each: each.status != "different")
    error = max((each.error for each in found if each.error is not None), default=None)
    case = Case(name, status_of(found), error, pattern)
    return Outcome(case, sides, found, count_results(first))


def as_different(outcome: Outcome) -> Outcome:
    """The outcome, once a fault is known to be behind its differences."""
    found = [replace(each, status="different") for each in outcome.differences]
    return replace(outcome, case=replace(outcome.case, status="different"), differences=found)


def as_rounding(outcome: Outcome, most: float = math.inf) -> Outcome:
    """The outcome, in which the differences of finite floats are rounding up to this size."""
    found = [
        replace(each, status="rounding" if (each.error or math.inf) <= most else "different")
        if each.non_finite == 0 and each.max_abs
        else each
        for each in outcome.differences
    ]
    found.sort(key=lambda each: each.status != "different")
    return replace(outcome, case=replace(outcome.case, status=status_of(found)), differences=found)


def skipped(name: str, reason: str) -> Outcome:
    """A case that could not run."""
    return Outcome(Case(name, "skipped", reason=reason))


def tried(name: str, run: Callable[..., Outcome], *args: Any) -> Outcome:
    """The outcome of `run(name, *args)`, which may skip the case."""
    try:
        return run(name, *args)
    except CheckSkippedError as error:
        return skipped(name, error.message)


def check_of(name: str, outcomes: Iterable[Outcome], advice: str) -> Check:
    """A check that is as bad as its worst case. `advice` is its reason if that differs."""
    outcomes = list(outcomes)

    def rank(outcome: Outcome) -> tuple[int, bool, float]:
        case = outcome.case
        return _WORST_FIRST.index(case.status), case.pattern is None, -(case.error or 0)

    worst = min(outcomes, key=rank)
    cases = tuple(each.case for each in outcomes)
    reason = advice if worst.differences else None
    if worst.case.status == "skipped":
        reason = " ".join(dict.fromkeys(case.reason for case in cases if case.reason))
    return Check(
        name,
        worst.case.status,
        runs=sum(case.status != "skipped" for case in cases),
        compared=worst.compared,
        reason=reason,
        differences=tuple(worst.differences[:KEPT_DIFFERENCES]),
        sides=worst.sides if worst.differences else None,
        pattern=worst.case.pattern,
        cases=cases,
    )
