"""Checking a training function against a receipt, in this process and under its lock."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from detsdk._lock.api import lock_with
from detsdk._random import lock_state
from detsdk._receipt.reader import Receipt
from detsdk._verify.programs import reference_reports
from detsdk._verify.programs.reference_file import ReferenceFile, reach_of
from detsdk._verify.receipts.causes import environment_of
from detsdk._verify.receipts.verdicts import compare_receipts
from detsdk._verify.report import VerifyReport


def check_function(
    train: Callable[[], object], name: str, path: Path, *, update: bool
) -> VerifyReport:
    """Call it once, to its end. It gets the reference's thread count unless the lock names one."""
    with contextlib.ExitStack() as stack:
        file = ReferenceFile(path, stack, update=update)
        made = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="detsdk-")), "receipt")
        reference, settings = file.receipt, lock_state.settings
        is_open = reference is not None and not (settings and settings.threads_given)
        stored = environment_of(reference).get("lock") if reference and is_open else None
        threads = (stored or {}).get("threads")
        is_other = settings is None or threads != settings.threads
        with lock_with({"receipt": made, "threads": threads if is_other else None}, {}):
            train()
        own = stack.enter_context(Receipt(made))
        own.path = f"{name}()"
        report = _compared(reference, own) if reference else None
        if update or report is None:
            file.replace(made, own)
            return reference_reports.of_update(report, own, path)
        return report


def _compared(reference: Receipt, own: Receipt) -> VerifyReport:
    for each in reference, own:  # the command is the test runner's
        each.facts = [e for e in each.facts if (e.kind, e.name) != ("arguments", "command")]
    reach = reach_of(reference)
    report = compare_receipts(reference, own, steps=reach.cut_at, has_plot=False)
    return reference_reports.of_check(report, own, reach, reach.cut_at)
