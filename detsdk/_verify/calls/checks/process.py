"""The `process` check: a fresh interpreter."""

from __future__ import annotations

import pickle

from detsdk._values.arrays import Tolerance
from detsdk._verify.calls import cases
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.calls.fresh_call import packed
from detsdk._verify.report import Check

NAME = "process"
_CASE = "a fresh interpreter"
_ADVICE = (
    "It depends on something that is not in the function or its arguments: hash order (make "
    "lock() the first line), a module's state, the process id, or a setting that only this "
    "process has."
)


def check(call: CallUnderTest) -> Check:
    """Compare this process's result with that of a new one."""
    call.require_repeatable(allows_draws=True)
    elsewhere, exact = call.in_child({}), Tolerance(call.tolerance.coarsest, is_same_way=True)
    fresh = call.attempt(elsewhere)
    sides = "this process", _CASE
    outcome = cases.compared(_CASE, sides, call.baseline, fresh, exact)
    if call.draws:  # both from one seed, since this process's random state cannot be sent
        outcome = cases.compared(_CASE, (_CASE, "another"), fresh, call.attempt(elsewhere), exact)
    elif outcome.case.status == "rounding":
        # Sending a view makes it contiguous, which can choose another kernel.
        sent = call.attempt(change=lambda arguments: pickle.loads(packed(arguments)))
        outcome = cases.compared(_CASE, sides, sent, fresh, exact)
    return cases.check_of(NAME, [outcome], _ADVICE)
