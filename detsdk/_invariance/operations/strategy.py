"""Calling a model under its library's invariant operations."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from detsdk._contracts.model import Function
from detsdk._invariance.operations.calls import capable_libraries, invariant, kept_invariant
from detsdk._invariance.operations.row_check import RowCheck, rows_among
from detsdk._python.patches import is_patched
from detsdk._random import requests
from detsdk._random.requests import ModelCall, RequestSeeds
from detsdk._values.batching import Arguments, BatchAxis, by_key, is_texts, shape_of


def has_own_seeds(function: Function) -> bool:
    """Whether the function has a parameter called `seeds`."""
    for each in filter(callable, (function, getattr(function, "forward", None))):
        try:
            if "seeds" in inspect.signature(each).parameters:
                return True
        except (TypeError, ValueError):  # it is written in C
            continue
    return False


def _without_seeds(
    function: Function, arguments: Arguments, batch_axis: BatchAxis
) -> tuple[Arguments, RequestSeeds | None]:
    """The model's own arguments, and the seeds: the call's, or else the enclosing block's."""
    args, kwargs = arguments
    if "seeds" not in kwargs or has_own_seeds(function):
        return arguments, requests.request_seeds.get()
    arguments = args, {name: value for name, value in kwargs.items() if name != "seeds"}
    if kwargs["seeds"] is None:
        return arguments, requests.request_seeds.get()
    seeds = RequestSeeds(requests.checked_seeds(kwargs["seeds"]))
    if (rows := rows_among(arguments, batch_axis)) and rows.size != len(seeds.seeds):
        # One request can be a list of messages, or an array of tokens or samples.
        parts = [part for _, part, _ in rows.batched()]
        if len(seeds.seeds) > 1 or any(is_texts(e) or len(shape_of(e)) > 1 for e in parts):
            raise seeds.mismatch(f"the batch has {rows.size} row{'s' * (rows.size != 1)}")
    return arguments, seeds


def _as_patched(function: Function) -> Function:
    """A method that was bound before the call began would miss the patches that last for it."""
    if not inspect.ismethod(function):
        return function
    kind, name = type(function.__self__), getattr(function, "__name__", "")
    present: Any = getattr(kind, name, None)
    is_same = getattr(present, "__wrapped__", None) is function.__func__
    return present.__get__(function.__self__) if is_same and is_patched(kind, name) else function


class Operations:
    """Makes a model's calls invariant by replacing the operations in them."""

    last_tile = None

    def __init__(self, model: Any, objects: Sequence[Any], batch_axis: BatchAxis) -> None:
        self._guards = [library.guard(objects) for library in capable_libraries()]
        self._batch_axis, self._check = batch_axis, RowCheck(model, batch_axis)

    def infer(self, function: Function, method: str, arguments: Arguments) -> Any:
        """The result of a call that takes rows."""
        arguments, seeds = _without_seeds(function, arguments, self._batch_axis)
        libraries, given = capable_libraries(), list(by_key(arguments).values())
        for guard in (*self._guards, *(each.guard(given) for each in libraries)):
            guard()
        with invariant(call := ModelCall(), seeds):
            result = self._check.run(_as_patched(function), arguments, libraries)
        return kept_invariant(result, call, seeds)


def call_method(method: Function, arguments: Arguments) -> Any:
    """The result of a model's method that need not take rows."""
    (args, kwargs), seeds = _without_seeds(method, arguments, {})
    with invariant(call := ModelCall(takes_rows=False), seeds):
        result = method(*args, **kwargs)
    return kept_invariant(result, call, seeds)
