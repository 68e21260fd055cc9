"""Explaining two traces of one late step, whose cause can lie before all that they show."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterator

from detsdk._blame.divergence import Place
from detsdk._blame.explanation import Explanation
from detsdk._blame.pairs import Edit, Pair, whole_of
from detsdk._blame.search import Search
from detsdk._blame.versions import reach
from detsdk._blame.versions.alignment import Alignment
from detsdk._blame.versions.changes import Changes, differing_digests
from detsdk._blame.versions.shapes import Statement
from detsdk._tracing import events

#: The kinds of cause that a line shows when something has changed before the trace began.
_BY_HISTORY = ("generator", "state", "argument", "renamed")
_UNSEEN_INSIDE = ("library", "compiled", "untraced")
_FROM_THE_START = "look at the edits that the notes list, or trace from the start, with --steps {}"
_NUMBER = re.compile(r"-?\d{1,9}|-?\d+(\.\d+)?e[-+]\d+|-?\d+\.\d+|True|False")
_MOST_STOPS, _MOST_NAMES = 4, 3


class LateChanges(Changes):
    """An edit counts here even if it has not run in the step, since it may have before."""

    def __init__(self, alignment: Alignment, step: int, *, are_set_up_alike: bool) -> None:
        super().__init__(alignment, are_set_up_alike=are_set_up_alike)
        self._step = step
        edits = self._matching.edits.items() if self._matching else ()
        self._edited = [
            each
            for each, edit in edits
            if edit.is_real
            if edit is Edit.REMOVED or self._is_new(each)
        ]
        old, new = alignment.old.inputs, alignment.new.inputs
        #: The files and variables that both runs have read, and that differ.
        self._inputs = [name for name in old if new.get(name, old[name]) != old[name]]
        self._entry: Pair | None = None
        self._names: list[str] = []
        self._is_earlier = False

    def notes(self, cause: str | None) -> Iterator[str]:
        """See `Changes`."""
        yield from super().notes(cause)
        yield from (f"The runs differ in {name}." for name in self._inputs)

    def explained(self, search: Search, explanation: Explanation | None) -> Explanation | None:
        """The explanation. A line that has only been handed a difference is not blamed for it."""
        stops = (each.pair for each in search.trail()) if search.origin else iter(())
        self._entry, self._is_earlier = (
            next((e for e in stops if not e.event.operation), None),
            False,
        )
        self._names = self._differing_on_entry(search)
        if self._entry and (setter := _setter_of(search, self._entry, self._names)):
            self._entry, self._names = setter, setter.differing_reads()
        found = super().explained(search, explanation)
        if found is None:
            return None
        kind, state = found.divergence.kind, self._state()
        if self._is_earlier and kind == "code":
            return found.amended(cause=f"{found.divergence.cause}; {state}")
        if kind == "code" and self._names:  # a line can be edited, and innocent all the same
            earlier = self._by_constants([self._entry] if self._entry else [])
            others = [each for each in earlier if not self.alignment.usages[each].count]
            if len(others) == 1 and explanation:
                found = self._of_edit(explanation, others[0], "")
            return found.amended(cause=f"{found.divergence.cause}; {state}")
        if kind in ("argument", "renamed") or self._is_earlier:
            return _without_line(found).amended(cause=f"{found.divergence.cause}; {state}")
        if kind in _BY_HISTORY or (kind in _UNSEEN_INSIDE and self._are_set_up_alike):
            cure = _FROM_THE_START.format(self._step)
            return _without_line(found).amended(kind="state", cause=state, cure=cure)
        return found

    def _differing_on_entry(self, search: Search) -> list[str]:
        if search.origin is None or self._entry is None:
            return []
        if search.origin.pair.event.operation is None:
            return list(search.origin.unexplained)
        return self._entry.differing_reads() if search.origin.unexplained else []

    def _state(self) -> str:
        began, entry = f"as step {self._step:,} began", self._entry
        if entry is None or not self._names:
            call = entry and (entry.fact("call") or entry.fact("compiled"))
            inside = f"`{call}`" if call else f"what {entry.event.place} calls" if entry else None
            return f"something{f' in {inside}' * bool(inside)} already differed {began}"
        wholes = list(dict.fromkeys(map(whole_of, self._names)))[:_MOST_NAMES]
        shown = " and ".join(each if " of " in each else f"`{each}`" for each in wholes)
        numbers = itertools.islice(_numbers(entry, self._names), _MOST_NAMES)
        values = ", ".join(dict.fromkeys(f"{old} is now {new}" for new, old in numbers))
        return f"{shown} already differed {began}" + f" ({values})" * bool(values)

    def _by_constants(self, stops: list[Pair]) -> list[Statement]:
        digests = differing_digests(stops)
        return self._newest([e for e in self._edited if self._changed_constants(e) & digests])

    def _newest(self, statements: list[Statement]) -> list[Statement]:
        return list(filter(self._is_new, statements)) or statements

    def _only_change(self, found: Explanation, stops: list[Pair], end: int) -> Explanation | None:
        distances = self._distances()
        by_constants = [each for each in self._by_constants(stops[:2]) if each in distances]
        others = bool(self._arguments) + bool(self._renames) + len(self._inputs)
        near = self._newest([each for each in self._edited if distances.get(each) == 0])
        reached = self._newest([each for each in self._edited if each in distances])
        is_alone = not others and self._are_set_up_alike
        self._is_earlier = True
        if len(by_constants) == 1:
            return self._of_edit(found, by_constants[0], "")
        if is_alone and len(self._edited) == 1:
            return self._of_edit(found, self._edited[0], ", and no other change is seen")
        # A statement that is handed the object may keep it, and change it later.
        names = self._entry_names()
        handed = [e for e in self._edited if e.targets and names & reach.names_in(e.names)]
        suspects = near or self._newest(list(dict.fromkeys([*reached, *handed])))
        if is_alone and len(suspects) == 1:
            return self._of_edit(found, suspects[0], ", the likeliest of the edits")
        if others == 1 and not reached and self._are_set_up_alike:
            if self._inputs:
                name = self._inputs[0]
                kind = "file" if name.startswith("the file") else "environment"
                cause, cure = f"the runs differ in {name}", "give both runs the same"
                return found.amended(kind=kind, cause=cause, cure=cure)
            return self._of_renames(found) if self._renames else self._of_arguments(found)
        self._is_earlier = False
        return None

    def _entry_names(self) -> set[str]:
        """The names of what differs on entry, or else of all that its first statement uses."""
        statement = self._entry and self._statement_of(self._entry)
        own = reach.names_in(each for each in self._names if " of " not in each)
        return own or reach.names_in(statement.names if statement else ())

    def _distances(self) -> dict[Statement, int]:
        if self._matching is None:
            return {}
        names = self._entry_names()
        versions = self._matching.old, self._matching.new
        return {k: v for each in versions for k, v in reach.distances_from(names, each).items()}


def _numbers(pair: Pair, names: list[str]) -> Iterator[tuple[str, str]]:
    for name in names:
        new, old = (e.reads[name].digest or "" if e and name in e.reads else "" for e in pair)
        if _NUMBER.fullmatch(new) and _NUMBER.fullmatch(old):
            yield new, old


def _setter_of(search: Search, pair: Pair, names: list[str]) -> Pair | None:
    """The call in the step that has set one of these inputs in one run, as a scheduler does."""
    for (side, event), name in itertools.product(pair.sides(), names):
        digest = event.reads[name].digest if name in event.reads else None
        for write in search.store.with_digest(side, digest, event.start):
            if write.other is None and events.CHANGED in write.flags:
                return search.store.pair(write.key)
    return None


def _without_line(found: Explanation) -> Explanation:
    """The same, with its line as the first that the difference passes through."""
    own = found.divergence
    place = Place(*(getattr(own, each.name) for each in dataclasses.fields(Place)))
    path = (*([place] if place.file else ()), *own.path)[: _MOST_STOPS - 1]
    return Explanation(own).amended(**dataclasses.asdict(Place(None, None, None)), path=path)
