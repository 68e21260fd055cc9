"""Walking back from the results that differ to the first event that they owe it to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from detsdk._blame.flow import Flow, Link, Origin
from detsdk._blame.pairs import Edit, Pair
from detsdk._blame.store import Store

#: The trail is also the queue: rows are taken in order.
_TABLE = """
DROP TABLE IF EXISTS trail;
CREATE TABLE trail (key, name, until, is_weighty, later, UNIQUE (key, name, until, is_weighty));
"""
#: Programs read these to report them, far more often than to compute with them.
_OFTEN_INNOCENT = ("clock", "process-id")
#: The doubt of a statement that computes nothing new, and is blamed only if nothing else is.
_HARMLESS = 5


class Stop(NamedTuple):
    """An event on the way from the origin to the result."""

    pair: Pair
    #: The output that carries the difference on, if it is known.
    name: str | None = None


class _Rank(NamedTuple):
    """What orders the origins. The least is blamed."""

    #: It is a clock that reaches no array, or text that a library prints.
    is_aside: bool
    #: Between two versions, how little speaks for it.
    doubt: int
    #: Its inputs changed unseen, or it only gathers what other ranks made.
    is_indirect: bool
    start: int


class Search:
    """A walk back through a store, from the `sinks`: the events that make the differing results."""

    def __init__(self, store: Store, sinks: Iterable[Link]) -> None:
        self.store, self.flow = store, Flow(store)
        self.origin: Origin | None = None
        #: Whether all that differs is the clock, put through no more than a stopwatch's arithmetic.
        self.is_only_timing = True
        self.has_branches = False
        #: Whether nothing differs that the user's code has computed.
        self.is_only_reported = True
        self._best: _Rank | None = None
        self._row = 0
        self._run(sinks)
        if self._best and self._best.doubt == _HARMLESS:
            self.is_only_timing = self.is_only_reported = False

    def _run(self, sinks: Iterable[Link]) -> None:
        db = self.store.db
        db.executescript(_TABLE)
        insert = "INSERT OR IGNORE INTO trail VALUES (?, ?, ?, ?, ?)"
        db.executemany(insert, [(each.key, "", 0, each.is_weighty, 0) for each in sinks])
        number, following = 0, "SELECT rowid, * FROM trail WHERE rowid > ? LIMIT 1"
        while row := db.execute(following, (number,)).fetchone():
            number, key, name, until, is_weighty, later = row
            for step in self.flow.back_from(link := Link(key, name or None, until or None)):
                if isinstance(step, Origin):
                    self._consider(step, number, is_weighty=bool(is_weighty), is_sink=not later)
                    continue
                self._follow(link, step)
                weighs = is_weighty or step.is_weighty
                db.execute(insert, (step.key, step.name or "", step.until or 0, weighs, number))

    def _follow(self, link: Link, step: Link) -> None:
        pair = self.store.pair(link.key)
        is_computed = pair is not None and pair.fact("is_unpredictable") and step.key != link.key
        is_branch = pair is not None and not (pair.is_matched or pair.is_in_one_version)
        self.has_branches |= is_branch
        if not is_branch and (step.is_weighty or not step.is_timing or is_computed):
            self.is_only_timing = False
        if step.is_weighty:
            self.is_only_reported = False

    def _consider(self, origin: Origin, row: int, *, is_weighty: bool, is_sink: bool) -> None:
        pair = origin.pair
        sources = self.store.sources_of(pair)
        is_clock = bool(sources) and all(each.kind in _OFTEN_INNOCENT for each in sources)
        is_stopwatch = is_clock and all(each.is_timing for each in sources)
        doubt = _doubt(origin, has_source=bool(sources)) if self.store.has_edits else 0
        is_edited, counts = bool(pair.edit and pair.edit.is_real), doubt != _HARMLESS
        if is_edited or (counts and (not is_stopwatch or pair.fact("is_unpredictable"))):
            self.is_only_timing = False
        is_librarys_text = is_sink and not sources and not pair.fact("speaks")
        if is_edited or (counts and not (is_clock or is_librarys_text)):
            self.is_only_reported = False
        is_unseen = bool(origin.unexplained) and not self.flow.rivals(pair, origin.unexplained)
        is_aside = (is_clock and not is_weighty) or bool(is_librarys_text and pair.fact("said"))
        rank = _Rank(
            is_aside or not (counts or is_weighty),
            doubt,
            is_unseen or bool(pair.fact("joins")),
            pair.event.start,
        )
        if self._best is None or rank < self._best:
            self.origin, self._best, self._row = origin, rank, row

    def trail(self) -> Iterator[Stop]:
        """The events from the origin to the result. A later search of the store erases them."""
        row = self._row
        while row:
            query = "SELECT key, name, later FROM trail WHERE rowid = ?"
            key, name, row = self.store.db.execute(query, (row,)).fetchone()
            if pair := self.store.pair(key):
                yield Stop(pair, name or None)


def _doubt(origin: Origin, *, has_source: bool) -> int:
    """Least for an edit or an input that is seen to make a difference, and most for a rewording."""
    pair, edit = origin.pair, origin.pair.edit
    if origin.is_doubtful:
        return 4 if edit and edit.is_real else _HARMLESS
    if has_source or origin.unexplained:
        return 0
    if edit is Edit.EDITED:
        return 0 if pair.differing_writes() or pair.fact("said") else 3
    return {Edit.PIECE: _HARMLESS, Edit.REMOVED: 2}.get(edit, 1) if edit else 1
