"""What a watched process tells `verify`. Each event is one line of the process's journal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Union, get_args

from detsdk._receipt.records import StepRecord

#: The kinds of journal: one of `Event`s, and one of `Printed`.
EVENTS, TEXTS = "journal", "texts"


class Started(NamedTuple):
    """A process has started, or has been forked."""

    role: str
    rank: str | None
    time: float
    parent: int
    #: Its `sys.prefix`.
    prefix: str
    has_fixed_hashing: bool
    #: Of Python's small objects, of the C heap, and of the interpreter itself.
    addresses: Sequence[int]


class Imported(NamedTuple):
    """It has imported a library that detsdk knows."""

    library: str


class Identifiers(NamedTuple):
    """It was handed names or numbers that are new in every run."""

    kind: str
    values: Sequence[Any]


class Wrote(NamedTuple):
    """Python has opened a file for writing."""

    path: str
    #: The file's size, if it is being appended to.
    size: int


class SharedLog(NamedTuple):
    """A thread, worker or rank has logged to this file."""

    path: str


class SourceText(NamedTuple):
    """Code that no file holds, or a file's text as the run has had it."""

    name: str
    text: str


class Variable(NamedTuple):
    """The script, or one of its entry points, has ended with this variable."""

    #: Empty at the top level.
    function: str
    name: str
    #: Its thread or task, as in `Printed`.
    scope: str | None
    #: Whether workers fill it in the order in which they finish.
    is_unordered: bool
    #: Each place in it, and the text that stands for what is there.
    values: Sequence[tuple[str, str]] = ()

    @property
    def title(self) -> str:
        """What a report calls it."""
        return f"{self.function}(): {self.name}" if self.function else self.name


class Script(NamedTuple):
    """The program's script has begun, or has ended and reported its variables."""

    is_running: bool


class Stopped(NamedTuple):
    """It has taken the steps that were asked for, and waits to be interrupted."""


class Gap(NamedTuple):
    """Something is not compared."""

    place: str
    reason: str


class Problem(NamedTuple):
    """Something that the report must pass on as a note."""

    text: str


class Printed(NamedTuple):
    """A piece of what Python code has written to stderr, or a thread or worker to stdout."""

    stream: str
    text: str
    #: The lock's name for the thread or task: None for the main one, and "" if it has none.
    scope: str | None
    thread: int


Event = Union[
    StepRecord,
    Started,
    Imported,
    Identifiers,
    Wrote,
    SharedLog,
    SourceText,
    Variable,
    Script,
    Stopped,
    Gap,
    Problem,
]
_TYPES = {each.__name__: each for each in get_args(Event)}


def encoded(event: Event) -> list[Any]:
    """The event as JSON's values."""
    return [type(event).__name__, *event]


def decoded(values: Sequence[Any]) -> Event:
    """The event that `encoded` was given."""
    event: Event = _TYPES[values[0]](*values[1:])
    return event
