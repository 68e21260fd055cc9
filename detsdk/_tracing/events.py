"""The entries of a trace. docs/reference/formats.md gives the format."""

from __future__ import annotations

from typing import Any, NamedTuple

# A value's flags.
ARRAY = "a"
GENERATOR = "g"
#: The digest does not cover all of it.
OPAQUE = "o"
#: It is a part of the object that its identity names.
PARTIAL = "p"
#: It was written where another thread could see it.
CHANGED = "c"
SHARED = "m"
BY_ADDRESS = "s"
BY_HASH = "h"
FILE = "f"
PARAMETER = "r"
#: It is used only as a time is: subtracted, averaged, divided, printed.
TIMING = "t"

RETURN = "return"
#: Between a container's name and the number of one of its items.
ITEM = "#"
#: The identity that stands for what libraries keep to themselves: seeds, and gradients.
UNSEEN_STATE = 1


class Value(NamedTuple):
    """One thing that an event has read or written."""

    #: A number stands for itself. None if it was too costly to look at.
    digest: str | None
    #: Of the object or the buffer, within one process. 0 if it cannot change.
    identity: int = 0
    flags: str = ""
    #: An array's dtype and shape.
    about: str = ""
    #: A small array's bytes, in base 64.
    data: str | None = None

    def flagged(self, flags: str) -> Value:
        """The same with these flags added."""
        return Value(self[0], self[1], self[2] + flags, self[3], self[4]) if flags else self


Values = dict[str, Value]


class Event(NamedTuple):
    """One run of a statement or of an operation."""

    #: Equal in two runs for the same pass of the same loop in the same call.
    key: int
    #: The statement that called it.
    within: int | None
    #: The statement before it in its function.
    previous: int | None
    #: "rank|process|thread". The main thread is 0, and a child's process has a "c" in front.
    thread: str
    start: int
    end: int
    #: "file:line".
    place: str | None
    #: None for a statement.
    operation: str | None
    reads: Values
    writes: Values
    facts: dict[str, Any]
