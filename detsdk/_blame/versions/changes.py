"""The change between two runs that explains a divergence: code, a name, an argument or a file."""

from __future__ import annotations

import dataclasses
import difflib
import itertools
import re
from collections.abc import Iterator, Sequence

from detsdk._blame.divergence import Place
from detsdk._blame.explanation import UNSEEN, Explanation
from detsdk._blame.pairs import Edit, Pair
from detsdk._blame.search import Search
from detsdk._blame.trace import Location, location_of, parse
from detsdk._blame.versions.alignment import Alignment
from detsdk._blame.versions.rekeying import lines_of
from detsdk._blame.versions.shapes import Statement, leaves_of
from detsdk._random.renames import CALLER, Renames, likely_renames, renames_for
from detsdk._random.scopes import Stream
from detsdk._receipt.facts.secrecy import HIDDEN
from detsdk._tracing import events
from detsdk._values.digest import xxh64

#: The kinds of cause that say only that the trace leads no further.
_UNKNOWN = ("generator", "state", "kernel", "compiled", "library", "untraced")
_READS_ARGUMENTS = re.compile(r"\bargv\b|\bparse_\w*args")
_UNDO = "undo the edit, or accept the new run as the one to compare with"
_HEDGE = "; the trace cannot follow it, but shows no other change"
_MOST_STOPS, _MOST_LISTED, _LONGEST = 4, 5, 120


class Changes:
    """Puts a search's result down to a change between the runs, where there is evidence.

    If the runs `are_set_up_alike`, with one seed and environment, the only change is evidence too.
    """

    def __init__(self, alignment: Alignment, *, are_set_up_alike: bool) -> None:
        self.alignment, self._are_set_up_alike = alignment, are_set_up_alike
        self._matching, self._renames = alignment.matching, _renames(alignment)
        self._arguments = list(_changed(alignment.old.arguments, alignment.new.arguments))
        edits = self._matching.edits.items() if self._matching else ()
        #: The statements that have run, and compute something else. The old one if it is gone.
        self._edited = [
            statement
            for statement, edit in edits
            if edit.is_real and alignment.usages[statement].count
            if edit is Edit.REMOVED or self._is_new(statement)
        ]

    def _is_new(self, statement: Statement) -> bool:
        new = self._matching.new.by_place if self._matching else {}
        return new.get(statement.place) is statement

    def notes(self, cause: str | None) -> Iterator[str]:
        """What has changed, besides a cause of this kind."""
        for old, new in self._arguments if cause != "argument" else ():
            yield f"The runs differ in the arguments: {_shown(old)} and {_shown(new)}."
        if cause in _UNKNOWN and any(HIDDEN in each for each in self.alignment.new.arguments or ()):
            yield "The traces hold no secret arguments, so those may differ."
        if self._renames and cause != "renamed":
            yield f"Since the first run, {self._renames.cause}: {self._renames.fix}."
        if self._matching:
            places = [str(each) for each in dict.fromkeys(map(self._place_of, self._edited))]
            more = len(places) - _MOST_LISTED
            listed = ", ".join(places[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
            yield f"Edited: {listed}." if places else "The code has been moved or reworded."

    def explained(self, search: Search, explanation: Explanation | None) -> Explanation | None:
        """The explanation, with a change as its cause if one is."""
        if search.origin is None or explanation is None:
            return self._only_change(UNSEEN, [], 2**63) or explanation
        pair, unexplained = search.origin.pair, search.origin.unexplained
        kind, statement, edit = explanation.divergence.kind, self._statement_of(pair), pair.edit
        if self._renames and _has_other_streams(pair) and edit is not Edit.EDITED:
            return self._of_renames(explanation)
        if files := [name for name in unexplained if events.FILE in pair.read(name).flags]:
            cause = f"{files[0]} has other contents in the second run (a data file has changed)"
            return explanation.amended(
                kind="file", cause=cause, cure="give both runs the same file"
            )
        if any(map(_READS_ARGUMENTS.search, unexplained)):
            return self._of_arguments(explanation)
        if kind == "environment":
            return explanation
        if statement and edit and edit.is_real:
            return explanation.amended(kind="code", cause=self._told(statement), cure=_UNDO)
        # A generator that has been given a key takes no entropy.
        if kind not in _UNKNOWN and not (kind == "entropy" and pair.fact("streams")):
            return explanation
        stops = [each.pair for each in itertools.islice(search.trail(), _MOST_STOPS)]
        reads_them = _READS_ARGUMENTS.search(str(pair.fact("call")))
        if self._arguments and (reads_them or self._carries_an_argument(stops)):
            return self._of_arguments(explanation)
        if self._renames and (pair.fact("streams") or explanation.divergence.inside):
            return self._of_renames(explanation)
        end = pair.first.end if pair.first else 2**63
        found = self._only_change(explanation, stops, end)
        return found or (self._of_arguments(explanation) if reads_them else explanation)

    def _only_change(self, found: Explanation, stops: list[Pair], end: int) -> Explanation | None:
        """Blame what has changed, where the trace does not lead all the way back to it."""
        usages, digests = self.alignment.usages, differing_digests(stops)
        earlier = [s for s in self._edited if not self._is_new(s) or usages[s].first_start <= end]
        suspects = [each for each in earlier if self._changed_constants(each) & digests]
        suspects = list(filter(self._is_new, suspects)) or suspects
        changes = len(earlier) + bool(self._arguments) + bool(self._renames)
        if len(suspects) != 1 and not (changes == 1 and self._are_set_up_alike):
            return None
        if not earlier:
            found = self._of_renames(found) if self._renames else self._of_arguments(found)
            return found.amended(cause=found.divergence.cause + _HEDGE)
        return self._of_edit(found, (suspects or earlier)[0], "" if suspects else _HEDGE)

    def _of_edit(self, found: Explanation, statement: Statement, hedge: str) -> Explanation:
        own = found.divergence
        file, line = self._place_of(statement)
        before = [Place(*(getattr(own, each.name) for each in dataclasses.fields(Place)))]
        source = self.alignment.new.sources(file)[line - 1 : line]
        return Explanation(own).amended(
            **dataclasses.asdict(Place(file, line, None, "".join(source).strip() or None)),
            path=(*(each for each in before if each.file), *own.path)[: _MOST_STOPS - 1],
            kind="code",
            cause=self._told(statement) + hedge,
            cure=_UNDO,
        )

    def _changed_constants(self, statement: Statement) -> set[str]:
        partner = self._matching and self._matching.partners.get(statement)
        return set(leaves_of(statement.shape)) ^ set(leaves_of(partner.shape) if partner else ())

    def _carries_an_argument(self, stops: list[Pair]) -> bool:
        """Whether a value that differs there is a changed argument, or has its name."""
        words = {word for sides in self._arguments for word in itertools.chain(*sides)}
        values = {word.rpartition("=")[2] for word in words}
        known = {xxh64(each) for each in values} | values | set(map(_as_float, values))
        options = {word.partition("=")[0].lstrip("-").replace("-", "_") for word in words}
        names = {name.rpartition(".")[2] for pair in stops for name in pair.differing_reads()}
        return bool(known & differing_digests(stops) or options & names)

    def _of_renames(self, explanation: Explanation) -> Explanation:
        assert self._renames
        return explanation.amended(
            kind="renamed", cause=self._renames.cause, cure=self._renames.fix
        )

    def _of_arguments(self, explanation: Explanation) -> Explanation:
        told = [
            f"the argument {_shown(old)} has become {_shown(new)}"
            if old and new
            else f"only the {'first' if old else 'second'} run is given {_shown(old or new)}"
            for old, new in self._arguments
        ]
        cause = (
            "; ".join(told)
            or "an argument differs, which is secret or which the traces do not hold"
        )
        return explanation.amended(
            kind="argument", cause=cause, cure="give both the same arguments"
        )

    def _statement_of(self, pair: Pair) -> Statement | None:
        if self._matching is None:
            return None
        if pair.first:
            return pair.first.place and self._matching.new.by_place.get(pair.first.place)
        return (place := location_of(pair.fact("was"))) and self._matching.old.by_place.get(place)

    def _place_of(self, statement: Statement) -> Location:
        assert self._matching
        return self._matching.new_places.get(statement, statement.place)

    def _told(self, statement: Statement) -> str:
        assert self._matching
        old, new = self._matching.old, self._matching.new
        if not self._is_new(statement):
            text = _cut(old.text_of(statement), 0)
            return f"the line `{text}` was removed, which was at {statement.place}"
        if (partner := self._matching.partners.get(statement) or self._replaced(statement)) is None:
            return f"this line was added: `{_cut(new.text_of(statement), 0)}`"
        texts = old.text_of(partner), new.text_of(statement)
        same = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(*texts))))
        return "this line was edited: `{}` is now `{}`".format(*(_cut(t, same) for t in texts))

    def _replaced(self, added: Statement) -> Statement | None:
        """The old statement of which a part has become this one, and has been edited."""
        assert self._matching
        users = (s for s in self._edited if self._is_new(s) and set(s.names) & set(added.targets))
        partners = (self._matching.partners.get(each) for each in users if each is not added)
        return next(filter(None, partners), None)


def _cut(text: str, interesting: int) -> str:
    start = max(0, min(interesting - _LONGEST // 2, len(text) - _LONGEST))
    return (
        "..." * (start > 0)
        + text[start : start + _LONGEST]
        + "..." * (start + _LONGEST < len(text))
    )


def _shown(words: Sequence[str]) -> str:
    return f"`{' '.join(words)}`" if words else "none"


def _as_float(text: str) -> str:
    try:
        return repr(float(text))
    except ValueError:
        return text


def _changed(
    old: Sequence[str] | None, new: Sequence[str] | None
) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """The stretches of arguments that differ. A value comes with its option."""
    if old is None or new is None:
        return
    ours, theirs = _with_values(old), _with_values(new)
    matcher = difflib.SequenceMatcher(None, ours, theirs, autojunk=False)
    for tag, start, end, other_start, other_end in matcher.get_opcodes():
        if tag != "equal":
            yield sum(ours[start:end], ()), sum(theirs[other_start:other_end], ())


def _with_values(words: Sequence[str]) -> list[tuple[str, ...]]:
    groups: list[tuple[str, ...]] = []
    for word in words:
        is_waiting = groups and re.fullmatch(r"--?[^\W\d][\w.-]*", " ".join(groups[-1]))
        if is_waiting and not re.match(r"--?[^\W\d]", word):
            groups[-1] += (word,)
        else:
            groups.append((word,))
    return groups


def differing_digests(pairs: Sequence[Pair]) -> set[str]:
    """The digests and numbers that differ in these events, from both runs."""
    found = set()
    for pair in pairs:
        reads, writes = pair.differing_reads(), pair.differing_writes() if pair.is_matched else ()
        for _, event in pair.sides():
            found |= {event.reads[name].digest for name in reads if name in event.reads}
            found |= {event.writes[name].digest for name in writes if name in event.writes}
    return set(filter(None, found))


def _has_other_streams(pair: Pair) -> bool:
    ours, theirs = (
        {Stream.from_fact(each).named for each in event.facts.get("streams", ())}
        if event
        else set()
        for event in pair
    )
    return bool(ours and theirs and ours != theirs)


def _renames(alignment: Alignment) -> Renames | None:
    """The renames that the paired events show, or else those that the runs' callers suggest."""
    runs = []
    for traces in alignment.traces:
        asking = (parse(line) for line in lines_of(traces) if '"streams"' in line)
        found = [(each.start, each.key, each.facts.get("streams", ())) for each in asking]
        runs.append({key: streams for _, key, streams in sorted(found)})
    new, old = runs
    facts = [[each for streams in run.values() for each in streams] for run in (old, new)]
    likely = likely_renames(*facts)
    pairs = {
        (Stream.from_fact(ours), Stream.from_fact(theirs)): None
        for key in new
        if len(new[key]) == len(old.get(key, ()))
        for ours, theirs in zip(new[key], old[key])
    }
    seen = [(a.caller, b.named) for a, b in pairs if a.kind == b.kind and a.named != b.named]
    callers = dict(likely.callers) if likely else {}
    for caller, named in seen:  # a helper that several functions now share must be looked through
        is_shared = any(each == caller and other != named for each, other in seen)
        callers[caller] = CALLER if is_shared else named
    streams = list(dict.fromkeys(map(Stream.from_fact, facts[1])))
    return renames_for(callers, streams) if callers else None
