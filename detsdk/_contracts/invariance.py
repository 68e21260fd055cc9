"""The capability `invariance`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from detsdk._contracts import Capability

#: The most bytes of an array that are read to tell whether a call has changed it.
MOST_HASHED = 1 << 24


class Invariance(Capability):
    """How a library's operations are made batch-invariant. Without it, rows are tiled."""

    def is_available(self) -> bool:
        """Whether the installed release is new enough. With an older one, rows are tiled."""
        return True

    def keep_compiler_out(self, function: Callable[..., Any]) -> None:
        """Have the library's compiler run this function of detsdk's as it is."""

    def is_model(self, value: Any) -> bool:
        """Whether the value is a model whose operations `operations()` covers."""
        return False

    def is_upkeep(self, method: str) -> bool:
        """Whether every model has a method of this name, which computes no result."""
        return False

    def operations(self) -> AbstractContextManager[object]:
        """A context in which the library is batch-invariant in this thread. It can be nested."""
        return nullcontext()

    def guard(self, objects: Sequence[Any]) -> Callable[[], None]:
        """A quick test to run before each call, which raises if that would harm the models."""
        return lambda: None

    def state_of(self, value: Any) -> Hashable:
        """What changes when an object of the library's does, in ways that Python cannot see.

        It is None for any other object, and a new `object()` if a change could not be told.
        """
        return None
