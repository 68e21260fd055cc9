"""Differences in text that two traces show to be no result's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from detsdk._verify.blame.search import Search
from detsdk._verify.programs.compare import Comparison
from detsdk._verify.programs.texts import NUMBER_MARKS, Mark


@dataclass(frozen=True)
class Excuse:
    reason: str
    #: It holds only where the traced runs have differed too.
    places: frozenset[tuple[str, Mark]]

    def covers(self, comparison: Comparison) -> bool:
        return _places(comparison) <= self.places


def _places(comparison: Comparison) -> frozenset[tuple[str, Mark]]:
    findings = comparison.findings
    return frozenset((each.listing.kind, mark) for each in findings for mark in each.marks)


def excuse_for(
    search: Search, comparison: Comparison, said: set[Mark], *, is_unseen: bool
) -> Excuse | None:
    """`said` is where the traced prints differ. `is_unseen` if a library may have added more."""
    places = _places(comparison)
    kinds = {mark.kind for _, mark in places}
    if kinds == {"order"} and not said and all(kind == "output" for kind, _ in places):
        threads = {each.event.thread for each in search.store.with_role("said")}
        return Excuse("the order of lines from threads", places) if len(threads) > 1 else None
    is_traced = all(mark in said for kind, mark in places if kind == "output")
    if search.origin is None or not kinds <= NUMBER_MARKS or not is_traced:
        return None
    is_time = search.is_only_timing and not (search.has_branches or is_unseen)
    if is_time or (kinds == {"doubtful"} and search.is_only_reported):
        return Excuse("numbers that a trace shows to be times", places)
    return None


def timed_messages(search: Search, lone_texts: Sequence[str]) -> Sequence[str]:
    """Those that only one run prints because a timer said so, as `if now - last > 5:` does."""
    has_cut_a_loop = search.store.has_lone_loop_passes
    return lone_texts if search.origin and search.is_only_timing and not has_cut_a_loop else ()
