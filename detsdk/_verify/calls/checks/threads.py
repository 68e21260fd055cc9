"""The `threads` check: other thread counts."""

from __future__ import annotations

import functools
from contextlib import ExitStack

from detsdk._contracts.model import CheckSkippedError
from detsdk._libraries import computing_libraries, loaded_libraries
from detsdk._values.flatten import Leaves
from detsdk._verify.calls import cases, libraries_used
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.report import Check

NAME = "threads"
_COUNTS = (1, 2, 3)  # three splits work unevenly
_ADVICE = (
    "The result depends on the thread count. lock(threads=N) gives every machine the same count. "
    "More than rounding points to a race."
)


def check_threads(trial: CallUnderTest) -> Check:
    trial.require_repeatable(allows_draws=True)
    pools = {name: library.runtime.with_threads for name, library in computing_libraries().items()}
    packages = libraries_used.packages_behind(trial.objects)
    named = [
        each for each in loaded_libraries() if each.name in packages and each.name not in pools
    ]
    fixed = [each.name for each in (*trial.used.values(), *named) if each.fixed_threads]

    def run(count: int) -> Leaves:
        if fixed:
            try:
                return trial.attempt(trial.in_child({}, count))
            except CheckSkippedError as error:
                raise CheckSkippedError(
                    f"{fixed[0]} changes its threads only in a new process. {error}"
                ) from None
        with ExitStack() as stack:
            for with_threads in pools.values():
                stack.enter_context(with_threads(count))
            _require_count(trial, count)
            return trial.attempt()

    single = run(_COUNTS[0])

    def case(count: int, name: str) -> cases.Outcome:
        return cases.compared(name, ("1 thread", name), single, run(count), trial.tolerance)

    # A new process is dear, so there this one's own result stands in for the middle count.
    names = {count: f"{count} threads" for count in _COUNTS[2 if fixed else 1 :]}
    outcomes = [cases.tried(name, functools.partial(case, n, name)) for n, name in names.items()]
    if not (fixed and trial.draws):
        own = "as it is"
        outcomes.append(
            cases.compared(own, ("1 thread", own), single, trial.baseline, trial.tolerance)
        )
    return cases.check_of(NAME, outcomes, _ADVICE)


def _require_count(trial: CallUnderTest, count: int) -> None:
    """Read the counts back, since a pool can ignore a request, and a build can have none."""
    counts = {}
    for name, library in trial.used.items():
        found = library.runtime.settings().get("threads", {})
        counts[name] = list(found.values()) if isinstance(found, dict) else [found]
    if deaf := [name for name, each in counts.items() if each and count not in each]:
        raise CheckSkippedError(f"{deaf[0]} did not change to {count} threads.")
    if not any(counts.values()):
        raise CheckSkippedError("No library in use has a thread pool that can be varied.")
