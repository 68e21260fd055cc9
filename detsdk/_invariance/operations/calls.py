"""Running code under the loaded libraries' invariant operations, and with its requests' seeds."""

from __future__ import annotations

import inspect
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, SupportsIndex

from detsdk._contracts.invariance import Invariance
from detsdk._libraries import loaded_libraries
from detsdk._random import requests
from detsdk._random.requests import ModelCall, RequestSeeds
from detsdk.errors import UsageError, UsageTypeError


def capable_libraries() -> list[Invariance]:
    """The capability of each loaded library that has invariant operations."""
    return [each.invariance for each in loaded_libraries() if each.has("invariance")]


@contextmanager
def invariant(call: ModelCall, seeds: RequestSeeds | None) -> Iterator[None]:
    """Make the operations invariant for the calling thread or task."""
    with ExitStack() as stack:
        stack.enter_context(requests.holding(requests.model_call, call))
        stack.enter_context(requests.holding(requests.request_seeds, seeds))
        for library in capable_libraries():
            stack.enter_context(library.operations())
        yield


@contextmanager
def request_seeds(seeds: Iterable[SupportsIndex]) -> Iterator[None]:
    """Give each request in a batch its own random numbers, for the length of a `with` block.

    What torch samples for a row then depends on that row's seed, and not on the other rows. The
    block also makes torch's operations batch-invariant for its thread or task.

    Args:
        seeds: An integer for each request, in the order of the rows. Where a draw has several
            times as many rows, each request has that many neighbouring ones.

    Raises:
        DetsdkError: At bad input, and at a draw whose rows do not match the seeds.
    """
    own = RequestSeeds(requests.checked_seeds(seeds))
    if not capable_libraries():
        message = "request_seeds() acts on PyTorch. Import that first."
        raise UsageError(message, code="bad-request-seeds")
    with invariant(ModelCall(may_pause=True), own):
        yield


def kept_invariant(result: Any, call: ModelCall, seeds: RequestSeeds | None) -> Any:
    """The result. If its work is still to come, that will be invariant too."""
    if inspect.iscoroutine(result) or inspect.isasyncgen(result):
        if inspect.iscoroutine(result):
            result.close()
        message = "batch_invariant() cannot wrap an async function. Wrap the model that it calls."
        raise UsageTypeError(message, code="not-callable")
    return _steps_of(_delegating(result), call, seeds) if isinstance(result, Iterator) else result


def _delegating(items: Any) -> Generator[Any, Any, Any]:
    return (yield from items)


def _steps_of(
    steps: Generator[Any, Any, Any], call: ModelCall, seeds: RequestSeeds | None
) -> Generator[Any, Any, Any]:
    sent = None
    try:
        while True:
            with invariant(call, seeds):
                try:
                    item = steps.send(sent)
                except StopIteration as end:
                    return end.value
            sent = yield item
    finally:
        steps.close()
