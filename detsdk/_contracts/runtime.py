"""The capability `runtime`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from detsdk._contracts import Capability


class Runtime(Capability):
    """A library's process-wide settings, for a call with other threads or in another process."""

    def with_threads(self, count: int) -> AbstractContextManager[object]:
        """A context in which the library computes with this many threads."""
        return nullcontext()

    def settings(self) -> dict[str, Any]:
        """What the program has set and a new process must have too. "threads" is the count."""
        return {}

    def variables(self) -> dict[str, str]:
        """The environment variables that carry what the library reads while it is imported."""
        return {}

    def adopt(self, settings: Mapping[str, Any]) -> None:
        """Take on another process's `settings`, which may come without "threads"."""

    def reduce(self, value: Any) -> tuple[Any, ...] | None:
        """What `__reduce__` would return, for an object that does not pickle by itself."""
        return None
