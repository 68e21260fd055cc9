"""The same event in two runs."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from detsdk._blame.trace import Event
from detsdk._tracing import events
from detsdk._tracing.events import Value, Values

#: What follows the name of a value in those of its items and its holders.
_PART = re.compile(r"[#@]\d+$")


def whole_of(name: str) -> str:
    """The container's name, for one of its items."""
    whole, sign, number = name.rpartition(events.ITEM)
    return whole if sign and number.isdigit() else name


class Edit(str, enum.Enum):
    """How a statement differs between two versions of a program. It is an event's fact "edit"."""

    #: It has other names, or parts of it have become statements of their own.
    REWORDED = "reworded"
    #: Only one version has it, and it passes values on or is such a part.
    PIECE = "piece"
    EDITED = "edited"
    ADDED = "added"
    REMOVED = "removed"

    @property
    def is_real(self) -> bool:
        """Whether the statement may compute something else."""
        return self not in (Edit.REWORDED, Edit.PIECE)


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

    @property
    def edit(self) -> Edit | None:
        return Edit(edit) if (edit := self.fact("edit")) else None

    @property
    def is_in_one_version(self) -> bool:
        """Whether the other run lacks it because its code does, and not because of a branch."""
        return self.edit in (Edit.PIECE, Edit.ADDED, Edit.REMOVED)

    def sides(self) -> Iterator[tuple[int, Event]]:
        return ((side, event) for side, event in enumerate(self) if event is not None)

    def fact(self, name: str) -> Any:
        return next((event.facts[name] for _, event in self.sides() if name in event.facts), None)

    def read(self, name: str) -> Value:
        return next(event.reads[name] for _, event in self.sides() if name in event.reads)

    def written(self, name: str) -> Value:
        return next(event.writes[name] for _, event in self.sides() if name in event.writes)

    def differing_reads(self) -> list[str]:
        found = (
            _differing(self.first.reads, self.second.reads) if self.first and self.second else []
        )
        unpaired = self.unpaired_reads() if found else ()
        return [name for name in found if name not in unpaired]

    def unpaired_reads(self) -> list[str]:
        """The inputs that only one version of the statement has."""
        if not self.fact("edit"):
            return []
        ours, theirs = (event.reads if event else {} for event in self)
        return [
            name
            for own, other in ((ours, theirs), (theirs, ours))
            for name in own
            if whole_of(name) not in other
        ]

    def with_one_naming(self) -> Pair:
        """The pair with the same name for the same input or output in both versions."""
        if not (self.first and self.second and self.edit):
            return self
        a, b = self.first, self.second
        reads = _named_alike(a.reads, b.reads, in_order=self.edit is Edit.REWORDED)
        writes = _named_alike(a.writes, b.writes, in_order=True)
        first, second = (e._replace(reads=r, writes=w) for e, r, w in zip((a, b), reads, writes))
        return Pair(first, second)

    def differing_writes(self) -> list[str]:
        """The names of the outputs that differ: all, for an event that only one run has."""
        if self.first and self.second:
            ours, theirs = self.first.writes, self.second.writes
            found = _differing(ours, theirs)
            if found and self.edit:
                return [name for name in found if not _is_held_otherwise(name, ours, theirs)]
            return found
        return list(self.event.writes)


def _named_alike(ours: Values, theirs: Values, *, in_order: bool) -> tuple[Values, Values]:
    """Pair names by their values, by themselves, and `in_order` by their order among their kind."""
    left = [[name for name in each if not _PART.search(name)] for each in (ours, theirs)]
    likenesses: list[Callable[[str, Value], object]] = [
        lambda name, value: (name, value.digest),
        lambda name, value: value.digest or name,
        lambda name, _: name,
        lambda name, value: (
            (is_bulk(value), events.GENERATOR in value.flags)
            if in_order and events.FILE not in value.flags
            else name
        ),
    ]
    names: tuple[dict[str, str], dict[str, str]] = {}, {}
    for likeness in likenesses:
        a, b = ({n: likeness(n, each[n]) for n in own} for each, own in zip((ours, theirs), left))
        for shared in dict.fromkeys(a.values()):
            own, other = ([name for name in each if each[name] == shared] for each in (a, b))
            for x, y in zip(own, other) if len(own) == len(other) else ():
                names[0][x] = names[1][y] = y if y == events.RETURN else x
                left[0].remove(x)
                left[1].remove(y)
    names[1].update({name: f"{name} " for name in left[1] if name in ours})
    return _renamed(ours, names[0]), _renamed(theirs, names[1])


def _is_held_otherwise(name: str, ours: Values, theirs: Values) -> bool:
    """Whether only one version has this output, and the other has it or its items elsewhere."""
    own, other = (ours, theirs) if name in ours else (theirs, ours)
    if name in other or (name != whole_of(name) and whole_of(name) in other):
        return False
    digests = {each.digest for each in other.values()}
    items = [each.digest for key, each in own.items() if key != name == whole_of(key)]
    return own[name].digest in digests or (bool(items) and digests.issuperset(items))


def _renamed(values: Values, names: dict[str, str]) -> Values:
    wholes = {name: _PART.sub("", name) for name in values}
    return {names.get(w, w) + name[len(w) :]: values[name] for name, w in wholes.items()}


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
