"""The one table of checks: their order, their functions, and the words for a failure."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.calls.checks import (
    backend,
    batch_size,
    precision,
    process,
    reference,
    rerun,
    rows,
    threads,
)
from detsdk._verify.report import Check
from detsdk.errors import UsageError, choices_hint


class CheckKind(NamedTuple):
    """One way of calling a function again."""

    run: Callable[[CallUnderTest], Check]
    #: What a failure shows, as the end of a verdict.
    fault: str
    #: What to do about it, where no line or layer is named.
    next_step: str


CHECKS = {
    rerun.NAME: CheckKind(
        rerun.check, "it does not repeat", "Make it repeat, since the other checks rely on that."
    ),
    rows.NAME: CheckKind(
        rows.check,
        "a row's result depends on its place in the batch",
        "Wrap the model with detsdk.batch_invariant(model), then verify again.",
    ),
    batch_size.NAME: CheckKind(
        batch_size.check,
        "a row's result depends on its batch",
        "Remove what mixes the rows. For rounding alone, use detsdk.batch_invariant(model).",
    ),
    threads.NAME: CheckKind(
        threads.check,
        "its result depends on the thread count",
        "Look for a race. For rounding alone, fix the count with detsdk.lock(threads=N).",
    ),
    process.NAME: CheckKind(
        process.check,
        "a fresh interpreter gives another result",
        "Pass what it depends on as an argument, then verify again.",
    ),
    backend.NAME: CheckKind(
        backend.check,
        "two ways of computing it disagree",
        "Use the plain way, and run `detsdk audit --probe` to look for a known fault.",
    ),
    precision.NAME: CheckKind(
        precision.check,
        "float64 gives another result",
        "Compute the step that loses precision in float64, then verify again.",
    ),
    reference.NAME: CheckKind(
        reference.check,
        "it does not match the stored result",
        "If the change is meant, store a new reference with update=True (--update).",
    ),
}


def chosen(names: Sequence[str], origin: str) -> list[str]:
    """The checks that the names of the option `origin` stand for, in the order of running."""
    known = (*CHECKS, "all")
    for name in names:
        if name not in known:
            hint = choices_hint(str(name), known)
            message = f"{origin} names {name!r}, which is not a check. {hint}"
            raise UsageError(message, code="bad-option")
    return [name for name in CHECKS if name in names or ("all" in names and name != reference.NAME)]
