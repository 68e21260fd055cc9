"""The record of a statement or an operation, while it runs."""

from __future__ import annotations

from time import monotonic_ns
from typing import Any

from detsdk._tracing.events import Values


class StatementRun:
    """One execution of a statement or an operation. It becomes an `Event` when it ends."""

    def __init__(self, key: int, within: StatementRun | None, place: str | None) -> None:
        self.key, self.within, self.place = key, within, place
        self.previous: int | None = None
        self.start = monotonic_ns()
        self.reads: Values = {}
        self.writes: Values = {}
        self.facts: dict[str, Any] = {}
        #: Whether it may use a global generator, has run traced code, and writes to a log.
        self.may_draw = self.has_called = self.logs = False
        self._counts: dict[object, int] = {}

    def next_key(self, kind: int) -> int:
        """The key of the next call or operation of this kind inside it."""
        self.has_called = True
        count = self._counts[kind] = self._counts.get(kind, 0) + 1
        return hash((self.key, kind, count))
