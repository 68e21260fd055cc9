"""Keeping an Optuna study that is continued or shared from trying its earlier parameters again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl
from detsdk._libraries.numpy import generators
from detsdk._python.modules import LazyModule
from detsdk._python.patches import Patch
from detsdk._python.wrappers import after
from detsdk._random import scopes

optuna = LazyModule("optuna")
#: On a sampler, and so in its pickle: its last trial's number, and whether it has missed any.
_HISTORY = "_detsdk_trials"
_DEPTH = 4


def _generators_in(value: Any, depth: int = _DEPTH) -> Iterator[Any]:
    """Yield a sampler's generators, and those of the samplers that it falls back on."""
    if generators.is_generator(value):
        yield value
    elif type(value).__name__ == "LazyRandomState":
        yield value.rng
    elif depth and isinstance(value, optuna.samplers.BaseSampler):
        for part in list(vars(value).values()):
            yield from _generators_in(part, depth - 1)


@after
def _by_number(trial: Any) -> None:
    sampler, number = trial.study.sampler, trial.number
    last, has_missed = vars(sampler).get(_HISTORY, (-1, False))
    has_missed = number > 0 and (has_missed or number not in (last, last + 1))
    vars(sampler)[_HISTORY] = number, has_missed
    # The storage gives each number out once, whichever process asks.
    if has_missed and scopes.root():
        for generator in _generators_in(sampler):
            generators.branch_if_unseeded(generator, f"optuna trial {number}")


class OptunaControls(Controls):
    """The controls of Optuna."""

    def controls(self, settings: Settings) -> list[Control]:
        return [
            PatchControl("optuna.trials", lambda: [Patch(optuna.Trial, "__init__", _by_number)])
        ]
