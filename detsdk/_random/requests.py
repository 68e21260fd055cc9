"""The seeds of the requests in a batch, and what else a thread knows of the call that it is in."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import SupportsIndex

from detsdk._random.keys import Key
from detsdk.errors import UsageError, UsageTypeError


class RequestSeeds:
    """A stream for each request. Stored results depend on its numbers: they never change."""

    def __init__(self, seeds: Iterable[SupportsIndex]) -> None:
        try:
            self.seeds = [operator.index(each) for each in seeds]
        except TypeError:
            message = f"seeds must be a list with an integer for each request, not {seeds!r}."
            raise UsageTypeError(message, code="bad-request-seeds") from None
        self._draws = itertools.count()

    def next_keys(self, rows: int, operation: str) -> list[Key]:
        """A key for each row of the next draw. A request can have several, one after the other."""
        if not self.seeds or rows % len(self.seeds):
            raise UsageError(
                f"There are {len(self.seeds)} seeds, but {operation} draws for {rows} rows. Give "
                "one seed for each request in the batch.",
                code="bad-request-seeds",
            )
        number, copies = next(self._draws), range(rows // len(self.seeds))
        return [Key.of("request", seed, n, number=number) for seed in self.seeds for n in copies]


@dataclass
class ModelCall:
    """One call of a model that `batch_invariant()` has wrapped."""

    has_drawn: bool = False


request_seeds: ContextVar[RequestSeeds | None] = ContextVar("request_seeds", default=None)
model_call: ContextVar[ModelCall | None] = ContextVar("model_call", default=None)
