"""Calling a model under its library's invariant operations."""

from __future__ import annotations

import inspect
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, SupportsIndex

from detsdk._contracts.invariance import Invariance
from detsdk._contracts.model import Function
from detsdk._invariance.operations.row_check import RowCheck
from detsdk._libraries import loaded_libraries
from detsdk._random import requests
from detsdk._values.batching import Arguments, BatchAxis
from detsdk.errors import UsageError, UsageTypeError


def capable_libraries() -> list[Invariance]:
    """The capability of each loaded library that has invariant operations."""
    return [each.invariance for each in loaded_libraries() if each.has("invariance")]


@contextmanager
def _invariant(call: requests.ModelCall, seeds: requests.RequestSeeds | None) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(requests.model_call.reset, requests.model_call.set(call))
        stack.callback(requests.request_seeds.reset, requests.request_seeds.set(seeds))
        for library in capable_libraries():
            stack.enter_context(library.operations())
        yield


@contextmanager
def request_seeds(seeds: Iterable[SupportsIndex]) -> Iterator[None]:
    """Give each request in a batch its own random numbers, for the length of a `with` block.

    What torch samples for a row then depends on that row's seed, and not on the other rows. The
    block also makes torch's operations batch-invariant in its thread.

    Args:
        seeds: An integer for each request, in the order of the rows.

    Raises:
        DetsdkError: At bad input, and at a draw whose rows do not match the seeds.
    """
    own = requests.RequestSeeds(seeds)
    if not capable_libraries():
        message = "request_seeds() acts on PyTorch. Import torch first."
        raise UsageError(message, code="bad-request-seeds")
    with _invariant(requests.model_call.get() or requests.ModelCall(), own):
        yield


def _takes_seeds(function: Function) -> bool:
    forms = filter(inspect.isroutine, (function, getattr(function, "forward", None)))
    codes = (getattr(inspect.unwrap(each), "__code__", None) for each in forms)
    return any("seeds" in c.co_varnames[: c.co_argcount + c.co_kwonlyargcount] for c in codes if c)


class Operations:
    """Makes a model's calls invariant by replacing the operations in them."""

    def __init__(self, model: Any, objects: Sequence[Any], batch_axis: BatchAxis) -> None:
        self._guards = [library.guard(objects) for library in capable_libraries()]
        self._check = RowCheck(model, batch_axis)

    def infer(self, function: Function, arguments: Arguments) -> Any:
        """The result of a call that takes rows."""
        (args, kwargs), seeds = arguments, requests.request_seeds.get()
        if "seeds" in kwargs and not _takes_seeds(function):
            kwargs = dict(kwargs)
            seeds = (
                seeds if (given := kwargs.pop("seeds")) is None else requests.RequestSeeds(given)
            )
        for guard in self._guards:
            guard()
        with _invariant(call := requests.ModelCall(), seeds):
            result = self._check.run(function, (args, kwargs), call, capable_libraries())
        return _kept_invariant(result, seeds)


def call_method(method: Function, arguments: Arguments) -> Any:
    """The result of a model's method that need not take rows."""
    with _invariant(requests.ModelCall(), seeds := requests.request_seeds.get()):
        result = method(*arguments[0], **arguments[1])
    return _kept_invariant(result, seeds)


def _kept_invariant(result: Any, seeds: requests.RequestSeeds | None) -> Any:
    """The result, unless its work is still to come."""
    if inspect.iscoroutine(result) or inspect.isasyncgen(result):
        if inspect.iscoroutine(result):
            result.close()
        message = "batch_invariant() cannot wrap an async function. Wrap the model that it calls."
        raise UsageTypeError(message, code="not-callable")
    return _steps_of(result, seeds) if inspect.isgenerator(result) else result


def _steps_of(
    steps: Generator[Any, Any, Any], seeds: requests.RequestSeeds | None
) -> Generator[Any, Any, Any]:
    sent = None
    try:
        while True:
            with _invariant(requests.ModelCall(), seeds):
                try:
                    item = steps.send(sent)
                except StopIteration as end:
                    return end.value
            sent = yield item
    finally:
        steps.close()
