"""A trace's lines as typed events. Nothing else in this package knows how they are spelt."""

from __future__ import annotations

import functools
import json
from typing import Any, NamedTuple

from detsdk._tracing.events import Value, Values

_value = tuple.__new__  # without the checks, which would take most of the time


class Thread(NamedTuple):
    """The thread that ran an event. Its numbers hold within one run only."""

    rank: str | None
    process: int
    #: Whether the process is a worker or a command, and not the program or one of its ranks.
    is_in_child: bool
    #: 0 for a process's main thread.
    number: int


class Location(NamedTuple):
    """A line of a file."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Source(NamedTuple):
    """A call that gives another value in each run, such as `time.time`."""

    kind: str
    name: str
    #: Whether its value is used only as a time is.
    is_timing: bool


class Event(NamedTuple):
    """A statement or an operation, with the fields of the tracer's `Event`."""

    key: int
    within: int | None
    previous: int | None
    thread: Thread
    start: int
    end: int
    place: Location | None
    operation: str | None
    reads: Values
    writes: Values
    facts: dict[str, Any]


def parse(text: str) -> Event:
    """The event on one line of a trace."""
    key, within, previous, thread, start, end, place, operation, *tables, facts = json.loads(text)
    reads, writes = ({name: _value(Value, each) for name, each in t.items()} for t in tables)
    head = key, within, previous, _thread(thread), start, end, location_of(place), operation
    return Event(*head, reads, writes, facts)


def spelt(event: Event) -> str:
    """The line that `parse` makes this event of."""
    rank, process, is_in_child, number = event.thread
    thread, place = f"{rank or ''}|{'c' * is_in_child}{process}|{number}", event.place
    return json.dumps([*event[:3], thread, *event[4:6], place and str(place), *event[7:]]) + "\n"


@functools.lru_cache(4096)
def _thread(text: str) -> Thread:
    rank, process, number = text.split("|")
    return Thread(rank or None, int(process.lstrip("c")), process.startswith("c"), int(number))


@functools.lru_cache(4096)
def location_of(text: str | None) -> Location | None:
    """The location that a trace spells as "file:line"."""
    file, _, line = (text or "").rpartition(":")
    return Location(file, int(line)) if file else None
