"""Where a value that differs has come from: one step back through two traces."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from detsdk._blame.pairs import Edit, Pair, is_bulk, whole_of
from detsdk._blame.store import Store, Write
from detsdk._blame.trace import Thread
from detsdk._tracing import events

#: A source that is the cause only if nothing else is.
_LAST_RESORT = ("files", "queue", "hash")
_MOST_RETURNS, _MOST_TOUCHES, _MOST_RIVALS, _MOST_PIECES = 200, 500, 30, 5


class Link(NamedTuple):
    """An event to look at next."""

    key: int
    #: The value that it has written. None for all that it does.
    name: str | None = None
    #: Of what it called, only that counts which ended before this event of its own began.
    until: int | None = None
    #: Whether it passes on more than a number: an array, a generator, or which way a branch goes.
    is_weighty: bool = False
    is_timing: bool = False


class Origin(NamedTuple):
    """An event whose difference nothing earlier explains."""

    pair: Pair
    #: Inputs that differ although nothing was seen to change them.
    unexplained: tuple[str, ...] = ()
    #: Whether it is in a statement that was changed, and has inputs that may explain it too.
    is_doubtful: bool = False


class Flow:
    """The flow of differing values between the events of a store."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def back_from(self, link: Link) -> list[Link | Origin]:
        """The events to which this one owes its difference, or itself as an origin."""
        pair = self._store.pair(link.key)
        if pair is None:
            return []
        if not (pair.is_matched or pair.is_in_one_version):
            return self._to_branch(pair)
        if link.name is not None and (same := self._passed_on(pair, link.name)):
            return list(same)
        found = self._explain(pair, self._store.pair(link.until) if link.until else None)
        return self._allowing_for_edit(pair, found) if pair.edit else found

    def _to_branch(self, pair: Pair) -> list[Link | Origin]:
        """The link to the event before one that happened because a branch went that way."""
        event = pair.event
        if event.operation and event.within and self._store.has_edits:
            return [Link(event.within, None, event.key, is_weighty=True)]
        before = event.previous or event.within
        while (each := self._store.pair(before)) and each.is_in_one_version:
            if each.fact("decides"):
                break
            before = each.event.previous or each.event.within
        return [Link(before, is_weighty=True)] if before else []

    def _allowing_for_edit(self, pair: Pair, found: list[Link | Origin]) -> list[Link | Origin]:
        """Add the inputs that only one version has, and the edit itself as a possible origin."""
        links = [each for name in pair.unpaired_reads() for each in self._producers(pair, name)]
        links = [each for each in links if not self._is_dead_end(each, _MOST_PIECES)]
        if not any(isinstance(each, Origin) for each in found):
            is_real = pair.edit and pair.edit.is_real
            return [*found, *links, *([Origin(pair, (), is_doubtful=True)] if is_real else [])]
        if links and not self._has_source(pair):
            found = [e._replace(is_doubtful=True) if isinstance(e, Origin) else e for e in found]
        return [*found, *links]

    def _is_dead_end(self, link: Link, depth: int) -> bool:
        """Whether it leads only to statements that compute nothing new, from inputs that agree."""
        pair = self._store.pair(link.key)
        if not (pair and pair.edit is Edit.PIECE and depth) or self._has_source(pair):
            return False
        links = [each for name in pair.unpaired_reads() for each in self._producers(pair, name)]
        links += self._inside(pair, None, "return", _MOST_RETURNS)
        is_opaque = any(events.OPAQUE in each.flags for each in pair.event.reads.values())
        if is_opaque and any(self._through_objects(pair, set())):
            return False
        return all(self._is_dead_end(each, depth - 1) for each in links)

    def _passed_on(self, pair: Pair, name: str) -> list[Link]:
        """The value's earlier writers, if this event has only handed it on."""
        own = [each for each in pair.differing_writes() if each != name and whole_of(each) == name]
        if own:
            links = [Link(pair.event.key, n, None, is_bulk(pair.written(n)), True) for n in own]
            return [each for each in links if each.is_weighty] or links
        for side, event in pair.sides():
            value, other = event.writes.get(name), pair[1 - side]
            theirs = other.writes.get(name) if other else None
            if value is None or value.digest in ("True", "False", "None", None):
                continue
            for write in self._store.with_digest(side, value.digest, event.end - 1):
                is_same = is_bulk(value) or (theirs is not None and write.other == theirs.digest)
                if write.differs and is_same and self._is_always_before(write.key, pair):
                    return [Link(write.key, write.name, None, is_bulk(value), True)]
        return []

    def _is_always_before(self, key: int, pair: Pair) -> bool:
        """Whether the event comes first in both runs. Or two ranks would explain each other."""
        sides = zip(self._store.pair(key) or (), pair)
        return all(theirs.end < ours.end for theirs, ours in sides if theirs and ours)

    def _explain(self, pair: Pair, child: Pair | None) -> list[Link | Origin]:
        subjects = [pair, *([first] if (first := self._store.first_pass(pair)) is not pair else [])]
        links, unexplained = self._inside(pair, child, "return", _MOST_RETURNS), []
        for subject in subjects:
            for name in _finest(subject.differing_reads()):
                own = self._producers(subject, name) or self._producers(subject, whole_of(name))
                links += own
                unexplained += [] if own or subject is not pair else [name]
        # In a race, each run's order explains the other's, so no value is ever unexplained.
        raced = tuple(name for name in _finest(pair.differing_reads()) if self.rivals(pair, [name]))
        races = [Origin(pair, raced)] if raced else []
        # An array that differs is explanation enough, whatever clock is passed beside it.
        if weighty := [each for each in links if each.is_weighty]:
            return [*weighty, *races]
        found: list[Link | Origin] = [*links, *([Origin(pair)] if self._has_source(pair) else [])]
        if races:
            return [*found, *races]
        if caller := self._to_caller(pair, unexplained):
            return [*found, caller]
        if not found and not pair.event.operation:
            found += self._indirectly(pair, child, subjects)
        return found or [Origin(pair, tuple(unexplained))]

    def _has_source(self, pair: Pair) -> bool:
        return any(each.kind not in _LAST_RESORT for each in self._store.sources_of(pair))

    def _to_caller(self, pair: Pair, unexplained: list[str]) -> Link | None:
        """The link to the caller, for an argument that it has worked out on the spot."""
        event, flags = pair.event, [pair.read(each).flags for each in unexplained]
        if event.operation:
            is_handed_in = bool(unexplained or pair.fact("is_partial"))
        else:
            is_handed_in = any(events.PARAMETER in each for each in flags)
        caller = self._store.pair(event.within) if is_handed_in and event.within else None
        if caller is None or not event.within:
            return None
        is_attribute = all("." in each for each in unexplained) and not event.operation
        if (
            is_attribute
            and not self._has_source(caller)
            and all(isinstance(each, Origin) for each in self._explain(caller, pair))
        ):
            return None  # state that the argument has brought along
        is_timing = all(events.TIMING in each for each in flags)
        return Link(event.within, None, event.key, bool(event.operation), is_timing)

    def _indirectly(self, pair: Pair, child: Pair | None, subjects: list[Pair]) -> list[Link]:
        """The links through what the trace sees only in part."""
        found = self._inside(pair, child, "operation", 1) or self._inside(pair, child, "array", 1)
        if not found:
            seen: set[int] = set()
            found = [link for each in subjects for link in self._through_objects(each, seen)]
            found += self._from_elsewhere(pair)
        return found

    def _inside(self, pair: Pair, child: Pair | None, role: str, limit: int) -> list[Link]:
        """What differs in what it has called, in the run that has the child."""
        side, event = next((child or pair).sides())
        before = event.start if child else event.end
        writes = list(self._store.inside(pair.event.key, role, side, before, limit))
        if pair.edit and pair.second and not side and not child:  # the other version's helpers
            writes += self._store.inside(pair.event.key, role, 1, pair.second.end, limit)
        return [_link(each, is_timing=role == "return") for each in writes]

    def _producers(self, pair: Pair, name: str) -> list[Link]:
        if events.FILE in pair.read(name).flags:
            return self._writers(pair, name)
        links: dict[int, Link] = {}
        for side, event in pair.sides():
            if (value := event.reads.get(name)) is None:
                continue
            is_timing = events.TIMING in value.flags or event.operation is not None
            equal = list(self._store.with_digest(side, value.digest, event.start))
            same = [each for each in equal if each.differs]
            other = pair[1 - side]
            theirs = other.reads.get(name) if other else None
            exact = [each for each in same if theirs and each.other == theirs.digest]
            # Small numbers meet by chance.
            is_rare = is_bulk(value) or len(value.digest or "") > 5
            likely = [w for w in same if is_rare or w.other is None or _root(w.name) == _root(name)]
            if pair.edit and not likely and same and same[0].key == equal[0].key:
                likely = same  # the latest, whose name the other version need not share
            history = self._history(side, event.thread, value.identity, event.start)
            for write in (exact or likely)[:1] or [each for each in history if each.differs]:
                links[write.key] = Link(write.key, write.name, None, is_bulk(value), is_timing)
        return list(links.values())

    def _writers(self, pair: Pair, name: str) -> list[Link]:
        """The links to the writers of a file that the event reads."""
        side, event = next(each for each in pair.sides() if name in each[1].reads)
        writes = self._history(side, event.thread, event.reads[name].identity, event.start)
        keys = self.likeliest_writers([each.key for each in writes])
        return [Link(key, is_weighty=True) for key in keys]

    def likeliest_writers(self, keys: list[int]) -> list[int]:
        """Which of the events that wrote to one file, latest first, have made it differ."""
        pairs = [pair for pair in map(self._store.pair, dict.fromkeys(keys)) if pair]
        unknown = [each for each in pairs if each.fact("is_unpredictable")]
        chosen = list(filter(self.takes_in_a_difference, pairs)) or unknown[:1] or pairs[:1]
        return [each.event.key for each in chosen]

    def _history(self, side: int, thread: Thread, identity: int, before: int) -> Iterator[Write]:
        """The writes to an object since it was last written as a whole."""
        writes = self._store.to_object(side, identity, before) if identity else ()
        for write in itertools.islice(writes, _MOST_TOUCHES):
            if _may_share_memory(write, thread):
                yield write
                if events.PARTIAL not in write.flags:
                    return

    def _through_objects(self, pair: Pair, seen: set[int]) -> Iterator[Link]:
        """What has been done to its opaque inputs, with something that differs."""
        side, event = next(pair.sides())
        opaque = [each for each in event.reads.values() if events.OPAQUE in each.flags]
        identities = {each.identity for each in opaque}
        if pair.fact("is_unpredictable"):
            identities.add(events.UNSEEN_STATE)
        for identity in identities:
            for write in self._touches(pair, side, identity):
                if write.key in seen or len(seen) > _MOST_TOUCHES:
                    continue
                seen.add(write.key)
                if (touch := self._store.pair(write.key)) is None:
                    continue
                if self.takes_in_a_difference(touch):
                    yield Link(write.key, is_weighty=True)
                else:
                    yield from self._through_objects(touch, seen)

    def _touches(self, pair: Pair, side: int, identity: int) -> Iterator[Write]:
        """The writes to an input, with those of statements that the other version alone has."""
        yield from self._history(side, pair.event.thread, identity, pair.event.start)
        if not (self._store.has_edits and pair.first and pair.second):
            return
        names = [name for name, each in pair.first.reads.items() if each.identity == identity]
        theirs = [pair.second.reads[name].identity for name in names if name in pair.second.reads]
        for each in theirs[:1] or [identity] * (identity == events.UNSEEN_STATE):
            yield from self._history(1, pair.second.thread, each, pair.second.start)

    def takes_in_a_difference(self, pair: Pair) -> bool:
        """Whether anything that the event reads or calls differs."""
        if not pair.is_matched or self._has_source(pair) or pair.edit is Edit.EDITED:
            return True
        reads = self._store.first_pass(pair).differing_reads()
        return bool(reads or self._inside(pair, None, "return", 1))

    def _from_elsewhere(self, pair: Pair) -> Iterator[Link]:
        """Results that reach it from workers, commands or other ranks, through a library."""
        (side, event), store = next(pair.sides()), self._store
        for write in store.inside(None, "return", side, event.end, _MOST_RETURNS):
            if write.thread != event.thread and write.thread.rank == event.thread.rank:
                yield _link(write, is_timing=False)
        if pair.fact("command"):
            said = (each for each in store.with_role("said") if each.first and each.second)
            for each in said:
                texts = {str(side.facts.get("said")) for _, side in each.sides()}
                if event.start < each.event.start < event.end and len(texts) > 1:
                    yield Link(each.event.key, is_weighty=True)
        if pair.fact("joins"):
            for each in store.with_role("joins"):
                is_meanwhile = each.event.start < event.end and event.start < each.event.end
                if each.event.thread != event.thread and is_meanwhile and each.differing_reads():
                    yield Link(each.event.key, is_weighty=True)

    def rivals(self, pair: Pair, names: Iterable[str]) -> list[Write]:
        """Other threads' and processes' changes to these inputs, in no fixed order with it."""
        if self._store.has_one_thread:
            return []
        for (side, event), name in itertools.product(pair.sides(), list(names)):
            start = self._store.starts[side, event.thread]
            for value in filter(None, (event.reads.get(whole_of(name)), event.reads.get(name))):
                writes = (
                    self._store.to_object(side, value.identity, event.end)
                    if value.identity
                    else self._store.with_digest(side, value.digest, event.end)
                )
                is_shared = events.SHARED in value.flags
                others = [
                    each
                    for each in itertools.islice(writes, _MOST_RIVALS)
                    if each.thread != event.thread
                    and each.end > start
                    and events.CHANGED in each.flags
                    and (value.identity or _root(each.name) == _root(name))
                    and (is_shared or each.thread.process == event.thread.process)
                ]
                if others:
                    return others
        return []


def _link(write: Write, *, is_timing: bool) -> Link:
    is_weighty = events.ARRAY in write.flags or events.GENERATOR in write.flags
    return Link(write.key, write.name, None, is_weighty, is_timing)


def _finest(names: list[str]) -> list[str]:
    """The names without the containers whose items are among them."""
    holders = {whole_of(each) for each in names if whole_of(each) != each}
    return [each for each in names if each not in holders]


def _root(name: str) -> str:
    return whole_of(name).rpartition(".")[2]


def _may_share_memory(write: Write, thread: Thread) -> bool:
    """Whether the thread can see the write. A fork has its parent's objects, not its siblings'."""
    if events.FILE in write.flags or events.SHARED in write.flags:
        return True
    writer = write.thread
    is_ancestor = thread.is_in_child and not writer.is_in_child and writer.rank == thread.rank
    return is_ancestor or writer.process == thread.process
