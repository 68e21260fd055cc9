"""Which final values of two versions are the same variable, and which only one version has."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from detsdk._blame.flow import Flow, Link, Origin
from detsdk._blame.pairs import Pair
from detsdk._blame.search import Search
from detsdk._blame.store import Store
from detsdk._blame.versions.alignment import Alignment
from detsdk._blame.versions.matching import Matching
from detsdk._blame.versions.shapes import Statement, Version
from detsdk._observer.events import Gap, Variable
from detsdk._verify.programs.renames.keys import Entry, with_new_keys
from detsdk._verify.programs.run_result import ResultKey, RunResult

_ONE_VERSION = "only one version of the program ends with it"
#: The place of a dict's keys, whose values are names too.
_KEYS = ".keys()[]"
_SEEN_BEFORE = re.compile(r"object \d+ again")


class _Ending:
    """The variables that one run ends with."""

    def __init__(self, run: RunResult, version: Version, alignment: Alignment) -> None:
        self.run, self._version, self._usages = run, version, alignment.usages
        self.reported: dict[ResultKey, list[Variable]] = {
            key: [Variable(**json.loads(line)) for line in listing.path.read_bytes().splitlines()]
            for key, listing in run.listings.items()
            if key.kind == "variable"
        }
        self.by_title: dict[str, Variable] = {}
        self.entries: dict[str, list[Entry]] = {}
        for key in sorted(self.reported, key=str):
            for each in self.reported[key]:
                self.by_title[each.title] = each
                self.entries.setdefault(each.title, []).extend(_entries(each))

    def last_assignment(self, title: str) -> Statement | None:
        function, name = self.by_title[title][:2]
        own = (s for s in self._version.statements if s.function == function and name in s.targets)
        return max(own, key=lambda each: self._usages[each].last_start, default=None)

    def rewritten(self, change: Callable[[Variable], Variable | None]) -> RunResult:
        """The run with each variable changed, or left out."""
        listings = dict(self.run.listings)
        for key, variables in self.reported.items():
            path = listings[key].path.with_suffix(".renamed")
            kept = filter(None, map(change, variables))
            path.write_text("".join(f"{json.dumps(each._asdict())}\n" for each in kept))
            listings[key] = listings[key]._replace(path=path)
        return replace(self.run, listings=listings)


def _entries(variable: Variable) -> Iterator[Entry]:
    for place, text in variable.values:
        keys = place.replace(variable.title, "\0", 1)
        yield (f"{keys}\1{text}", "") if keys.endswith(_KEYS) else (keys, text)


def _values(title: str, entries: list[Entry]) -> list[tuple[str, str]]:
    parts = ((*keys.partition("\1"), text) for keys, text in entries)
    return [(place.replace("\0", title, 1), key or text) for place, _, key, text in parts]


def _translated(old: list[Entry], new: list[Entry], matching: Matching) -> list[Entry]:
    entries = with_new_keys(old, new, matching)
    if entries == old:
        return entries
    # Objects are numbered in the order of their attributes' names.
    theirs = new + [("", "")] * len(entries)
    return [
        b if a[0] == b[0] and all(_SEEN_BEFORE.fullmatch(each[1]) for each in (a, b)) else a
        for a, b in zip(entries, theirs)
    ]


def with_paired_variables(
    runs: tuple[RunResult, RunResult], alignment: Alignment, matching: Matching
) -> tuple[RunResult, RunResult]:
    """The runs with the new names for the old variables, and without those that have only moved."""
    old, new = _Ending(runs[0], matching.old, alignment), _Ending(runs[1], matching.new, alignment)
    alignment.titles = titles = _titles(old, new, matching)
    lone = old.by_title.keys() - titles.keys(), new.by_title.keys() - titles.values()
    dropped = _harmless(alignment, lone, (old, new)) if any(lone) else (set(), set())

    def renamed(variable: Variable) -> Variable | None:
        if (title := titles.get(variable.title)) is None:
            return None if variable.title in dropped[0] else variable
        other, entries = new.by_title[title], list(_entries(variable))
        values = _values(title, _translated(entries, list(_entries(other)), matching))
        return other._replace(values=values, scope=variable.scope and other.scope)

    first = old.rewritten(renamed)
    second = new.rewritten(lambda each: None if each.title in dropped[1] else each)
    gaps = [Gap(title, _ONE_VERSION) for title in sorted(dropped[0] | dropped[1])]
    return replace(first, gaps=[*first.gaps, *gaps]), second


def _titles(old: _Ending, new: _Ending, matching: Matching) -> dict[str, str]:
    """The new title of each old variable that has a counterpart."""
    last = {title: old.last_assignment(title) for title in old.by_title}

    def is_alike(ours: str, theirs: str) -> bool:
        a, b = old.entries[ours], new.entries[theirs]
        is_near = len(a) == len(b) and (a == b or (len(a) > 1 or a[0][1] == b[0][1]))
        return is_near and (a == b or _translated(a, b, matching) == b)

    def is_assigned_alike(ours: str, theirs: str) -> bool:
        a, variable = last[ours], new.by_title[theirs]
        if a is None or (b := matching.partners.get(a)) is None or b.function != variable.function:
            return False
        is_same = (old.by_title[ours].name, variable.name) in zip(a.targets, b.targets)
        return is_same and (
            ours == theirs or ours not in new.by_title or theirs not in old.by_title
        )

    def is_reused(title: str) -> bool:
        """Whether it is last set by unedited statements, and by another one in each version."""
        both = last[title], new.last_assignment(title)
        if both[0] is None or both[1] is None or matching.partners.get(both[0]) is both[1]:
            return False
        edits = (matching.edits.get(each) for each in both if each)
        return all(each in matching.partners for each in both) and not any(
            each.is_real for each in edits if each
        )

    rules: list[Callable[[str, str], bool]] = [
        lambda a, b: a == b and is_alike(a, b),
        lambda a, b: is_assigned_alike(a, b) and is_alike(a, b),
        lambda a, b: a == b and not is_reused(a),
        lambda a, b: is_assigned_alike(a, b),
        lambda a, b: is_alike(a, b),
    ]
    titles: dict[str, str] = {}
    free = dict.fromkeys(new.by_title)
    for rule in rules:
        for ours in [each for each in old.by_title if each not in titles]:
            if theirs := next((each for each in free if rule(ours, each)), None):
                titles[ours] = theirs
                del free[theirs]
    return titles


def _harmless(
    alignment: Alignment, lone: tuple[set[str], set[str]], endings: tuple[_Ending, _Ending]
) -> tuple[set[str], set[str]]:
    """Each run's unpaired variables that the traces show to owe nothing to a difference."""
    kept = set[str](), set[str]()
    with alignment.store.reopened() as store:
        for pair in [each for each in store.with_role("variable") if not each.is_matched]:
            side, title = int(pair.first is not None), pair.fact("name")
            links, is_new = _sources_of(store, pair)
            search = Search(store, links)
            # What new code has computed may be what a variable of the other version has become.
            has_rival = bool(lone[1 - side]) or title in endings[1 - side].by_title
            if (is_new and has_rival) or (links and not (search.origin and search.is_only_timing)):
                kept[side].add(title)
    return lone[0] - kept[0], lone[1] - kept[1]


def _sources_of(store: Store, variable: Pair) -> tuple[list[Link], bool]:
    """The differing events of both versions' code that lead to it, and whether new code does."""
    flow, waiting, seen = Flow(store), [Link(variable.event.key)], set[Link]()
    links, is_new = [], False
    while waiting:
        for step in flow.back_from(waiting.pop()):
            if isinstance(step, Origin):
                is_new |= bool(step.pair.edit and step.pair.edit.is_real)
            elif step not in seen and (pair := store.pair(step.key)):
                seen.add(step)
                if pair.is_in_one_version:
                    waiting.append(step)
                elif pair.differing_writes():
                    links.append(step._replace(is_weighty=False))
    return links, is_new
