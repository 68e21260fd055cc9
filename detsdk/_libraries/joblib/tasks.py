"""The tasks of `Parallel` under `worker_invariant`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from detsdk._libraries.python import invariant_tasks, task_checks
from detsdk._random import lock_state, scopes
from detsdk._random.keys import Key
from detsdk._random.pool_tasks import lazily, series_of_items

_FOREIGN = "joblib's backend is not one of its own", "Use the backend 'loky' or 'threading'"
_FREE_THREADS = (
    "joblib divides the cores among its workers, and the lock skips threads",
    "Pass threads= to lock() in place of that skip",
)


def with_streams(parallel: Any, calls: Iterable[Any], key: Key | None) -> Iterable[Any]:
    """Return the calls as tasks with streams of their own. There is no key for a cluster's."""
    if key is None:
        task_checks.report(_FOREIGN)
        return calls
    is_loky = type(parallel._backend).__name__ == "LokyBackend" and parallel.n_jobs != 1
    if is_loky and lock_state.settings and lock_state.settings.threads_in_use is None:
        task_checks.report(_FREE_THREADS)
    series, checker = invariant_tasks.InvariantTasks(series_of_items(key)), task_checks.Checker()
    series.allow_inline()
    run = series.run  # one object, so a batch pickles it once

    def convert(number: int, delayed: Any) -> Any:
        function, args, kwargs = delayed
        return run, (number, checker.checked(function, args, kwargs), args, kwargs), {}

    if not isinstance(calls, (list, tuple)):
        if getattr(parallel, "return_generator", False):
            calls = invariant_tasks.taken_apart(calls, key)
        elif block := scopes.current_block():
            calls = invariant_tasks.taken_in(block, calls)
    return lazily(calls, key, convert)
