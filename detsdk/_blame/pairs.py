"""The same event in two runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from detsdk._blame.trace import Event
from detsdk._tracing import events
from detsdk._tracing.events import Value, Values


def whole_of(name: str) -> str:
    """The container's name, for one of its items."""
    whole, sign, number = name.rpartition(events.ITEM)
    return whole if sign and number.isdigit() else name


class Pair(NamedTuple):
    """An event as each run had it. One of the two may be missing."""

    first: Event | None
    second: Event | None

    @property
    def event(self) -> Event:
        """The first run's event, or else the second's."""
        event = self.first or self.second
        assert event
        return event

    @property
    def is_matched(self) -> bool:
        return self.first is not None and self.second is not None

    def sides(self) -> Iterator[tuple[int, Event]]:
        return ((side, event) for side, event in enumerate(self) if event is not None)

    def fact(self, name: str) -> Any:
        return next((event.facts[name] for _, event in self.sides() if name in event.facts), None)

    def read(self, name: str) -> Value:
        return next(event.reads[name] for _, event in self.sides() if name in event.reads)

    def written(self, name: str) -> Value:
        return next(event.writes[name] for _, event in self.sides() if name in event.writes)

    def differing_reads(self) -> list[str]:
        return _differing(self.first.reads, self.second.reads) if self.first and self.second else []

    def differing_writes(self) -> list[str]:
        """The names of the outputs that differ: all, for an event that only one run has."""
        if self.first and self.second:
            return _differing(self.first.writes, self.second.writes)
        return list(self.event.writes)


def _differing(ours: Values, theirs: Values) -> list[str]:
    found = []
    for name in {**ours, **theirs}:
        a, b = ours.get(name), theirs.get(name)
        if a is None or b is None or (a.digest, a.about) != (b.digest, b.about):
            if (a is None or b is None) and events.FILE in (a or theirs[name]).flags:
                continue  # libraries give their own files names that vary
            known = a, b, ours.get(whole_of(name)), theirs.get(whole_of(name))
            if all(each is None or each.digest is not None for each in known):
                found.append(name)
    return found


def is_bulk(value: Value) -> bool:
    """Whether it is an array or a generator, which nobody keeps only to log it."""
    return events.ARRAY in value.flags or events.GENERATOR in value.flags
