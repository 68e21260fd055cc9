"""The hyperparameters of an optimizer of Optax, which its `update` holds in closures."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from detsdk._contracts.step_draft import Draft
from detsdk._libraries.jax.updates import mean_of
from detsdk._python.modules import loaded

jax = loaded("jax")


def _held(value: Any, seen: set[int]) -> Iterator[tuple[str, str, Any]]:
    """What Optax's functions in a value hold: the name of each one's maker, a name, and a value."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        for each in value:
            yield from _held(each, seen)
    elif isinstance(value, FunctionType) and id(value) not in seen:
        seen.add(id(value))
        function = inspect.unwrap(value)
        if str(function.__module__).startswith("optax."):
            for name, each in inspect.getclosurevars(function).nonlocals.items():
                yield function.__qualname__.partition(".")[0], name, each
                yield from _held(each, seen)


class Options:
    """Reads them for a step."""

    def __init__(self, update: Any) -> None:
        self._update = update

    @functools.cached_property
    def _all(self) -> list[tuple[str, str, Any]]:
        return list(_held(self._update, set()))

    def _last(self, maker: str, name: str) -> Any:
        return next((each for *key, each in reversed(self._all) if key == [maker, name]), None)

    def read(self, draft: Draft) -> None:
        """Add the options, and the learning rate if it is a constant."""
        for maker, name, value in self._all if draft.is_first else ():
            draft.add_options(maker, [(name, value)])
        if isinstance(size := self._last("scale", "step_size"), (int, float)) and size < 0:
            draft.learning_rate = -size if self._schedule is None else None

    @property
    def _schedule(self) -> Any:
        return self._last("scale_by_schedule", "step_size_fn")

    def read_schedule(self, draft: Draft, count: Any) -> None:
        """Add the learning rate of the step after which the schedule has this count."""
        if self._schedule is not None:
            factor = self._last("scale", "step_size")
            rate = float(self._schedule(jax.numpy.int32(mean_of(count) - 1)))
            draft.learning_rate = abs(rate * (factor if isinstance(factor, (int, float)) else 1))


def read_rate(draft: Draft, rate: Any) -> None:
    draft.learning_rate = mean_of(rate)


def rates_in(options: Options, state: Any) -> Iterator[tuple[Any, Any]]:
    """Each array of a state that tells the learning rate, with the function that reads it."""
    counted = loaded("optax").ScaleByScheduleState

    def tells(part: Any) -> bool:
        return isinstance(part, counted) or "hyperparams" in getattr(type(part), "_fields", ())

    for part in filter(tells, jax.tree_util.tree_leaves(state, is_leaf=tells)):
        if isinstance(part, counted):
            yield part.count, options.read_schedule
        elif "learning_rate" in part.hyperparams:
            yield part.hyperparams["learning_rate"], read_rate
