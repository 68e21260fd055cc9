"""compare(): two saved runs, which are both receipts or both traces."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from detsdk._receipt.reader import Receipt
from detsdk._verify.report import VerifyReport
from detsdk.errors import UsageError, UsageTypeError

#: How a trace, which is a ZIP archive, begins.
_ZIP = b"PK"


def compare(
    first: str | os.PathLike[str], second: str | os.PathLike[str], *, steps: int | None = None
) -> VerifyReport:
    """Say whether two saved runs are the same, and if not, where they diverge and why.

    Args:
        first: The earlier run's receipt, or its trace.
        second: The other run's, of the same kind.
        steps: Compare receipts only up to this step.

    Returns:
        A report that is `ok` only if the runs are the same in every step of both.

    Raises:
        DetsdkError: If a file cannot be read, or is no receipt or trace, or if one is of each kind.
    """
    for each in (first, second):
        if not isinstance(each, (str, os.PathLike)):
            message = f"compare() takes the paths of two files, not {type(each).__name__}."
            raise UsageTypeError(message, code="bad-option")
    return compare_files((Path(first), Path(second)), steps, has_plot=True)


def compare_files(paths: tuple[Path, Path], steps: int | None, *, has_plot: bool) -> VerifyReport:
    """See `compare`."""
    if steps is not None and (type(steps) is not int or steps < 1):
        message = f"steps must be a whole number, 1 or more, not {steps!r}."
        raise UsageError(message, code="bad-option")
    traces = [each for each in paths if _is_archive(each)]
    with contextlib.ExitStack() as stack:
        receipts = [stack.enter_context(_opened(e, traces)) for e in paths if e not in traces]
        if not traces:
            from detsdk._verify.receipts.verdicts import compare_receipts

            return compare_receipts(receipts[0], receipts[1], steps=steps, has_plot=has_plot)
    if receipts:
        raise UsageError(
            f"{receipts[0].path} is a receipt and {traces[0]} is not: it is an archive, as a trace "
            "is. Compare two receipts of `detsdk run --receipt`, or two traces of "
            "`detsdk verify --trace`.",
            code="foreign-file",
        )
    if steps is not None:
        message = "Only receipts can be compared up to a step. Save traces with `verify --steps`."
        raise UsageError(message, code="conflicting-options")
    from detsdk._verify.programs.trace_comparison import compare_saved

    return compare_saved(paths)


def _is_archive(path: Path) -> bool:
    """What cannot be read counts as a receipt, whose reader says why."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(len(_ZIP)) == _ZIP


def _opened(path: Path, traces: list[Path]) -> Receipt:
    try:
        return Receipt(path)
    except UsageError as error:
        if error.code != "foreign-file":
            raise
        command = "verify --trace" if traces else "run --receipt"
        message = f"{path} is not a receipt or a trace. Make one with `detsdk {command} FILE`."
        raise UsageError(message, code="foreign-file") from None
