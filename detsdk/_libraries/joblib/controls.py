"""What lock() sets in joblib."""

from __future__ import annotations

from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl
from detsdk._libraries.python import pools
from detsdk._python.modules import loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around
from detsdk._random import lock_state, scopes
from detsdk._random.pool_tasks import Tasks, lazily, series_of_items

_LOKY = "joblib.externals.loky.process_executor"


@around
def _keying(original: Function, self: Any, iterable: Any) -> Any:
    # A cluster's workers may lack detsdk, and run several tasks at once in one process.
    is_local = type(getattr(self, "_backend", self)).__module__.startswith("joblib._parallel")
    if lock_state.on_fact is not None:
        pools.note_count("n_jobs", _count(self.n_jobs))
    key = scopes.next_key("map", scopes.site("joblib")) if is_local else None
    if pools.is_invariant():
        from detsdk._libraries.joblib import tasks

        return original(self, tasks.with_streams(self, iterable, key))
    if key is None:
        return original(self, iterable)
    run = Tasks(series_of_items(key)).run  # one object, so a batch pickles it once

    def convert(number: int, delayed: Any) -> Any:
        function, args, kwargs = delayed
        return run, (number, function, args, kwargs), {}

    return original(self, lazily(iterable, key, convert))


def _count(jobs: int | None) -> int:
    """Return how many jobs it means. joblib's own answer can come with a warning."""
    return max(1, loaded("joblib").cpu_count() + 1 + jobs) if jobs and jobs < 0 else jobs or 1


def _patch_parallel() -> list[Patch]:
    parallel = loaded("joblib.parallel").Parallel
    if "_backend" not in parallel.__call__.__code__.co_names:
        raise AttributeError("Parallel no longer has the attribute _backend")
    return [Patch(parallel, "__call__", _keying)]


class JoblibControls(Controls):
    """The controls of joblib."""

    def controls(self, settings: Settings) -> list[Control]:
        return [
            PatchControl("joblib.parallel", _patch_parallel),
            PatchControl(
                "joblib.executor", lambda: pools.patch_executor(_LOKY, "ProcessPoolExecutor")
            ),
        ]
