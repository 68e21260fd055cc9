"""The seeds of the requests in a batch, and what else a thread knows of the call that it is in."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, SupportsIndex, TypeVar

from detsdk._random.keys import Key
from detsdk.errors import UsageError, UsageTypeError

T = TypeVar("T")
_ONE_EACH = "Give one seed for each request, in the order of the rows."


def checked_seeds(seeds: Iterable[SupportsIndex]) -> list[int]:
    """The seeds as integers. Raises unless they are some, and in an order."""
    try:
        given = [] if isinstance(seeds, (str, bytes, Set, Mapping)) else list(seeds)
        if given and not any("bool" in str(getattr(e, "dtype", type(e))) for e in given):
            return [operator.index(each) for each in given]
    except TypeError:
        pass
    raise UsageTypeError(
        f"seeds must be a list of integers, not {reprlib.repr(seeds)}. {_ONE_EACH}",
        code="bad-request-seeds",
    )


@dataclass
class RequestSeeds:
    """A stream for each request. Stored results depend on its numbers: they never change."""

    seeds: Sequence[int]
    #: How many draws have been made.
    draws: int = 0

    def mismatch(self, rows: str) -> UsageError:
        """The error for rows that cannot be shared out among the requests."""
        seeds = "is 1 seed" if len(self.seeds) == 1 else f"are {len(self.seeds)} seeds"
        return UsageError(f"There {seeds}, but {rows}. {_ONE_EACH}", code="bad-request-seeds")

    def next_keys(self, rows: int, operation: str) -> list[Key]:
        """A key for each row of the next draw. A request can have several, one after the other."""
        if rows % len(self.seeds):
            raise self.mismatch(f"{operation} draws for {rows} row{'s' * (rows != 1)}")
        number, copies = self.draws, range(rows // len(self.seeds))
        self.draws += 1
        return [Key.of("request", seed, n, number=number) for seed in self.seeds for n in copies]


@dataclass(frozen=True)
class ModelCall:
    """A call or a block in which the operations are invariant."""

    #: Whether it is known to work on rows. Another method may draw new weights.
    takes_rows: bool = True
    #: Whether other tasks of an event loop may run in its thread before it ends.
    may_pause: bool = False


@dataclass
class SharedDraws:
    """The single numbers that a call has drawn for all of its rows, for another call to reuse."""

    numbers: list[Any] = field(default_factory=list)
    #: How many of them the present call has taken.
    taken: int = 0
    #: Whether it has also drawn in a way that a single row would not repeat.
    has_others: bool = False


request_seeds: ContextVar[RequestSeeds | None] = ContextVar("request_seeds", default=None)
model_call: ContextVar[ModelCall | None] = ContextVar("model_call", default=None)
shared_draws: ContextVar[SharedDraws | None] = ContextVar("shared_draws", default=None)
in_tiles: ContextVar[bool] = ContextVar("in_tiles", default=False)


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Give one of these variables a value meanwhile."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
