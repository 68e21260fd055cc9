"""Keeping `n_jobs` out of the results of scikit-learn, where it decides more than who runs a task.

Some estimators cut their work into one piece a job, and some sum as their threads finish.
"""

from __future__ import annotations

from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl
from detsdk._libraries.python import pools
from detsdk._python.modules import loaded
from detsdk._python.patches import Patch, PatchWithAliases
from detsdk._python.wrappers import Function, around
from detsdk._random import scopes


@around
def _in_one_piece(original: Function, *args: Any, **kwargs: Any) -> Any:
    count = original(*args, **kwargs)
    if not scopes.site().is_in(["sklearn"]):
        return count
    pools.note_count("n_jobs", count)
    return 1 if pools.is_invariant() else count


@around
def _summing_in_order(original: Function, parallel: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("require") == "sharedmem" and not args and pools.is_invariant():
        kwargs["n_jobs"] = 1
    return original(parallel, *args, **kwargs)


def _patch_jobs() -> list[Patch]:
    return [
        PatchWithAliases(loaded("joblib"), "effective_n_jobs", _in_one_piece),
        Patch(loaded("sklearn.utils.parallel").Parallel, "__init__", _summing_in_order),
    ]


class ScikitLearnControls(Controls):
    """The controls of scikit-learn."""

    def controls(self, settings: Settings) -> list[Control]:
        return [PatchControl("sklearn.jobs", _patch_jobs)]
