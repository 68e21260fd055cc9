"""What two traced runs of a program say about their difference."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from detsdk._blame.explanation import Explanation, explain
from detsdk._blame.flow import Flow, Link
from detsdk._blame.pairs import Pair
from detsdk._blame.search import Search
from detsdk._blame.store import Store
from detsdk._blame.versions.changes import Changes
from detsdk._tracing.digests import of_file
from detsdk._verify.programs.compare import Comparison, Finding
from detsdk._verify.programs.outputs.lines import Mark
from detsdk._verify.programs.run_result import EXACT, Listing, ResultKey, RunResult

_MOST_RESULTS, _MOST_WRITES, _MOST_TEXTS = 20, 5000, 1000
_STREAM = Listing(ResultKey("output"), "ordered", Path())


@dataclass(frozen=True)
class Diagnosis:
    """Where two traced runs diverge, and whether that matters."""

    explanation: Explanation | None
    #: Whether all that differs comes from the clock, and has only been reported.
    is_only_timing: bool
    #: The same, or text that a library has made by itself.
    is_only_reported: bool
    #: The wordings of lines that a timer prints now and then.
    timed: frozenset[str]
    problems: tuple[str, ...]


def diagnose(
    runs: tuple[RunResult, RunResult], comparison: Comparison, changes: Changes | None = None
) -> Diagnosis:
    """What the traces say. With `changes` they can be of two versions, and the later is shown."""
    with changes.alignment.store.reopened() if changes else _stored(runs) as store:
        sinks = _Sinks(store, comparison, is_reversed=changes is not None)
        links = list(sinks.links())
        messages = Search(store, sinks.lone)
        is_timer = messages.origin and messages.is_only_timing and not store.has_lone_loop_passes
        lines = comparison.texts.lines
        timed = frozenset(lines.bare(each, 0).wording for each in sinks.texts if is_timer)
        links += () if timed else sinks.lone
        search = Search(store, links)
        # A variable can differ without mattering, so it leads only where nothing else does.
        if search.is_only_reported and (variables := list(sinks.variables())):
            search = Search(store, [*links, *variables])
        explanation = explain(search, runs[bool(changes)].source_lines)
        explanation = changes.explained(search, explanation) if changes else explanation
        is_seen = search.origin is not None and not search.has_branches and sinks.are_all_seen
    return Diagnosis(
        explanation and explanation.amended(step=comparison.step),
        is_seen and search.is_only_timing and not sinks.is_unseen,
        is_seen and search.is_only_reported,
        timed,
        tuple(dict.fromkeys(store.problems)),
    )


@contextlib.contextmanager
def _stored(runs: tuple[RunResult, RunResult]) -> Iterator[Store]:
    path = runs[1].folder / "traces.sqlite"
    with contextlib.closing((store := Store(path, [each.traces() for each in runs])).db):
        yield store
    path.unlink()


class _Sinks:
    """The events that make the results which differ."""

    def __init__(self, store: Store, comparison: Comparison, *, is_reversed: bool) -> None:
        #: The store's side for each of the comparison's.
        self._sides = (1, 0) if is_reversed else (0, 1)
        self._store, self._flow, self._comparison = store, Flow(store), comparison
        self._said: set[Mark] = set()
        #: The prints that only one run has, and their lines.
        self.lone: list[Link] = []
        self.texts: list[str] = []
        #: Whether a library's call has written to one of the files, from inputs that agree.
        self.is_unseen = False

    @property
    def are_all_seen(self) -> bool:
        """Whether a traced line has printed each figure that differs."""
        printed = (each for each in self._comparison.findings if each.key.kind == "output")
        return all(each.diff.firsts.keys() <= self._said for each in printed)

    def links(self) -> Iterator[Link]:
        """The events that made the differing weights or records, or else the files and output."""
        findings = self._comparison.findings
        if (kind := self._comparison.kind) in EXACT:
            results = self._store.with_role("step" if kind == "weights" else kind, differing=True)
            earliest = reversed(list(itertools.islice(results, _MOST_RESULTS)))
            firsts = {each.event.thread: each.event.key for each in earliest}
            # A marked step can have nothing but its data or its loss, which its statement reads.
            marks = (each.event.within for each in self._store.with_role("step"))
            keys = firsts.values() or (
                e for e in marks if e and kind == "weights" and self._reads(e)
            )
            yield from (
                Link(key, is_weighty=True) for key in itertools.islice(keys, len(firsts) or 1)
            )
            return
        for finding in findings:
            if finding.key.kind == "file":
                yield from map(Link, self._writers(finding))
        streams = {each.key.name for each in findings if each.key.kind == "output"}
        for pair in self._store.with_role("said") if streams else ():
            if not sum(self._says_otherwise(pair, each) for each in streams):
                continue
            if pair.is_matched:
                yield Link(pair.event.key)
            elif len(self.lone) < _MOST_TEXTS:
                self.lone.append(Link(pair.event.key))

    def _reads(self, key: int) -> bool:
        return bool((pair := self._store.pair(key)) and pair.differing_reads())

    def variables(self) -> Iterator[Link]:
        """The events that report the variables which differ."""
        findings = self._comparison.findings
        names = {first.variable for each in findings for first in each.diff.firsts.values()}
        reports = self._store.with_role("variable", differing=True)
        return (Link(each.event.key) for each in reports if each.fact("name") in names)

    def _says_otherwise(self, pair: Pair, stream: str) -> bool:
        events = (pair[side] for side in self._sides)
        a, b = (each.facts.get("said", {}).get(stream, "") if each else "" for each in events)
        if a == b:
            return False
        ours, theirs = a.split("\n"), b.split("\n")
        diff = self._comparison.texts.compare(lambda: ours, lambda: theirs, _STREAM)
        self._said |= diff.firsts.keys()
        if not pair.is_matched and len(self.lone) < _MOST_TEXTS:
            self.texts += filter(str.strip, ours + theirs)
        return bool(diff.firsts)

    def _writers(self, finding: Finding) -> list[int]:
        keys: list[int] = []
        for side, name in zip(self._sides, (finding.key.name, finding.later_name)):
            writes = self._store.to_object(side, of_file(name, None).identity, 2**63 - 1)
            keys += [each.key for each in itertools.islice(writes, _MOST_WRITES)]
        if not keys:  # native code has written it, which Python's audit events do not show
            savers = itertools.islice(self._store.with_role("saves"), _MOST_WRITES)
            return [each.event.key for each in savers if self._flow.takes_in_a_difference(each)]
        chosen = self._flow.likeliest_writers(keys)
        others = filter(None, map(self._store.pair, set(keys) - set(chosen)))
        self.is_unseen |= any(each.fact("is_unpredictable") for each in others)
        return chosen
