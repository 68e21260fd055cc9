"""The capability `invariance`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from detsdk._contracts import Capability


class Invariance(Capability):
    """How a library's operations are made batch-invariant. Without it, rows are tiled."""

    def is_model(self, value: Any) -> bool:
        """Whether the value is a model whose operations `operations()` covers."""
        return False

    def operations(self) -> AbstractContextManager[object]:
        """A context in which the library is batch-invariant in this thread. It can be nested."""
        return nullcontext()

    def guard(self, objects: Sequence[Any]) -> Callable[[], None]:
        """A quick test to run before each call, which raises if that would harm the models."""
        return lambda: None

    def versions(self, objects: Sequence[Any]) -> Hashable:
        """A value that changes when one of the library's arrays among the objects does."""
        return None
