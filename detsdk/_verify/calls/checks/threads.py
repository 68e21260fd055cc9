"""The `threads` check: other thread counts."""

from __future__ import annotations

from contextlib import ExitStack

from detsdk._contracts.model import CheckSkippedError
from detsdk._libraries import computing_libraries, loaded_libraries
from detsdk._values.flatten import Leaves
from detsdk._verify.calls import cases, libraries_used
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.report import Check

NAME = "threads"
_COUNTS = (1, 2, 3)  # three splits work unevenly
_ADVICE = "lock(threads=N) gives every machine one count. More than rounding points to a race."


def check(call: CallUnderTest) -> Check:
    """Compare the result on one thread with that on more."""
    call.require_repeatable(allows_draws=True)
    pools = {name: library.runtime.with_threads for name, library in computing_libraries().items()}
    packages = libraries_used.packages_behind(call.objects)
    named = [e for e in loaded_libraries() if e.name in packages and e.name not in pools]
    fixed = [each.name for each in (*call.used.values(), *named) if each.fixed_threads]

    def run(count: int) -> Leaves:
        if fixed:
            try:
                return call.attempt(call.in_child({}, count))
            except CheckSkippedError as error:
                reason = f"{fixed[0]} changes its threads only in a new process. {error.message}"
                raise CheckSkippedError(reason) from None
        with ExitStack() as stack:
            for with_threads in pools.values():
                stack.enter_context(with_threads(count))
            _require_count(call, count)
            return call.attempt()

    single = run(_COUNTS[0])

    def case(name: str, count: int | None) -> cases.Outcome:
        other = run(count) if count else call.baseline
        return cases.compared(name, ("1 thread", name), single, other, call.tolerance)

    # A new process is dear, so there this one's own result stands in for the middle count.
    outcomes = [cases.tried(f"{n} threads", case, n) for n in _COUNTS[2 if fixed else 1 :]]
    if not (fixed and call.draws):
        outcomes.append(case("as it is", None))
    return cases.check_of(NAME, outcomes, _ADVICE)


def _require_count(call: CallUnderTest, count: int) -> None:
    """Read the counts back, since a pool can ignore a request, and a build can have none."""
    counts = {}
    for name, library in call.used.items():
        found = library.runtime.settings().get("threads", {})
        counts[name] = list(found.values()) if isinstance(found, dict) else [found]
    if deaf := [name for name, each in counts.items() if each and count not in each]:
        raise CheckSkippedError(f"{deaf[0]} did not change to {count} threads.")
    if not any(counts.values()):
        raise CheckSkippedError("No library in use has a thread pool that can be varied.")
