"""The streams of each row or batch of a map."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from detsdk._libraries.python import invariant_tasks, task_checks, task_streams
from detsdk._python.wrappers import temporarily
from detsdk._random import scopes
from detsdk._random.keys import Key


class _Rows:
    """A map's function. It is hashed into the cache's key, so it holds only what repeats."""

    def __init__(self, series: str, given: Mapping[str, Any]) -> None:
        self._series, self._has_indices = series, given["with_indices"]
        self._place = -2 if given["with_rank"] else -1
        self._function = task_checks.checked_throughout(given["function"], given.get("fn_kwargs"))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        passed = list(args)
        index = passed[self._place] if self._has_indices else passed.pop(self._place)
        key = Key(self._series, index[0] if isinstance(index, list) else index)
        if scopes.current_block() is not None:
            with task_streams.apart(key, in_block=True):
                return scopes.run_in(None, self._function, passed, kwargs)
        task_streams.start(key)  # the caller's streams are put back once, after the last row
        return scopes.run_in(None, self._function, passed, kwargs)


def map_invariantly(run: Callable[..., Any], given: Mapping[str, Any]) -> Any:
    """Call a dataset's `map` with these arguments, and with streams that follow the rows."""
    if inspect.iscoroutinefunction(given["function"]) or (process := scopes.root()) is None:
        return run(**{**given, "num_proc": None})  # rows that overlap cannot have the process
    # Not by rank: the ranks of a job must agree on their data, and share its cache.
    scope, request = scopes.current(process), " ".join(("rows", *scopes.site("datasets")))
    key = Key.of(scope.name, request, scope.count(request), *task_streams.programs_seeds())
    changed = {**given, "function": _Rows(Key.of(str(key)).series, given), "with_indices": True}
    thread, irreversible = invariant_tasks.this_thread, task_streams.irreversible()
    inline = temporarily(
        lambda: thread.may_run_inline, lambda on: setattr(thread, "may_run_inline", on), value=True
    )
    try:
        with inline, task_streams.apart(key, in_block=task_streams.has_company()):
            return run(**changed)
    finally:
        task_streams.move_on(key.series, irreversible)
