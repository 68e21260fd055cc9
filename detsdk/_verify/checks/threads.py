"""The `threads` check: other thread counts."""

from __future__ import annotations

import functools
from contextlib import ExitStack

from detsdk._core.harness import NotRunError
from detsdk._core.modules import is_loaded
from detsdk._libraries.harnesses import loaded_harnesses
from detsdk._verify import cases, usage
from detsdk._verify.flatten import Leaves
from detsdk._verify.report import Check
from detsdk._verify.trial import Trial

NAME = "threads"
_COUNTS = (1, 2, 3)  # three splits work unevenly
#: They have no harness, and fix the size of their pools when they start.
_OTHER_POOLS = ("numba", "polars")
_ADVICE = (
    "The result depends on the thread count. lock(threads=N) gives every machine the same count. "
    "More than rounding points to a race."
)


def check_threads(trial: Trial) -> Check:
    trial.require_steady(allows_draws=True)
    pools = {name: harness.with_threads for name, harness in loaded_harnesses().items()}
    fixed = [name for name, harness in trial.used.items() if not harness.can_change_threads]
    packages = usage.packages_behind(trial.objects)
    fixed += [name for name in _OTHER_POOLS if name in packages and is_loaded(name)]

    def run(count: int) -> Leaves:
        if fixed:
            try:
                return trial.attempt(trial.in_child({}, count))
            except NotRunError as error:
                raise NotRunError(
                    f"{fixed[0]} changes its threads only in a new process. {error}"
                ) from None
        with ExitStack() as stack:
            for with_threads in pools.values():
                stack.enter_context(with_threads(count))
            _require_count(trial, count)
            return trial.attempt()

    single = run(_COUNTS[0])

    def case(count: int, name: str) -> cases.Outcome:
        return cases.compared(name, ("1 thread", name), single, run(count), trial.leeway)

    # A new process is dear, so there this one's own result stands in for the middle count.
    names = {count: f"{count} threads" for count in _COUNTS[2 if fixed else 1 :]}
    outcomes = [cases.tried(name, functools.partial(case, n, name)) for n, name in names.items()]
    if not (fixed and trial.draws):
        own = "as it is"
        outcomes.append(
            cases.compared(own, ("1 thread", own), single, trial.baseline, trial.leeway)
        )
    return cases.check_of(NAME, outcomes, _ADVICE)


def _require_count(trial: Trial, count: int) -> None:
    """Read the counts back, since a pool can ignore a request, and a build can have none."""
    counts = {}
    for name, harness in trial.used.items():
        found = harness.settings().get("threads", {})
        counts[name] = list(found.values()) if isinstance(found, dict) else [found]
    if deaf := [name for name, each in counts.items() if each and count not in each]:
        raise NotRunError(f"{deaf[0]} did not change to {count} threads.")
    if not any(counts.values()):
        raise NotRunError("No library in use has a thread pool that can be varied.")
