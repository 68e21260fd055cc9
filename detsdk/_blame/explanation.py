"""A search's result in a report's terms."""

from __future__ import annotations

import base64
import dataclasses
import itertools
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from detsdk._blame.causes import cause_of
from detsdk._blame.divergence import Divergence, Place
from detsdk._blame.pairs import Pair, is_bulk
from detsdk._blame.search import Search

#: A file's lines.
Sources = Callable[[str], Sequence[str]]
_SHOWN_PLACES, _LONGEST_SOURCE, _BARS = 3, 70, 120


@dataclass(frozen=True)
class Explanation:
    divergence: Divergence
    #: The outermost loop around it: its place, and which pass this is.
    loop: tuple[str, int] | None = None
    #: For each stretch of the first run's events, the share that differs; and where it parts.
    shares: tuple[float, ...] = ()
    position: float | None = None
    events: int = 0


def nowhere(kind: str, cause: str, cure: str) -> Explanation:
    return Explanation(Divergence(None, None, None, cause, kind, cure))


VANISHED = nowhere(
    "vanishes",
    "the difference vanishes under tracing: the traced runs agree with each other",
    "look for a race that tracing slows down, or that is rare",
)
UNSEEN = nowhere(
    "untraced",
    "no traced line leads to it: it comes from native code, a command or an installed package",
    "pass the results to detsdk.record() in your own code, and verify again",
)


def explain(search: Search, sources: Sources) -> Explanation | None:
    if search.origin is None:
        return None
    stops = list(itertools.islice(_stops(search), _SHOWN_PLACES + 1))
    origin = search.origin.pair
    operations = [pair for pair, _ in stops[0] if pair.event.operation and not pair.fact("result")]
    child = next((each for each in operations if each is not origin), None)
    cause = cause_of(search, search.origin, child)
    blamed, event = cause.pair, cause.pair.event
    first = next(
        (each for each in stops[0] if each[0].event.operation and not each[0].fact("result")),
        stops[0][0],
    )
    place = _place(*(first if blamed is origin else (blamed, None)), sources)
    later = [_place(*_most_telling(stop), sources) for stop in stops[blamed is origin :]]
    rank, process, thread = event.thread.split("|")
    inside = "process" if process.startswith("c") else None if thread == "0" else "thread"
    divergence = Divergence(
        **dataclasses.asdict(place),
        cause=cause.text,
        kind=cause.kind,
        cure=cause.cure,
        rank=rank or None,
        inside=inside,
        layer=first[0].fact("layer"),
        path=tuple(each for each in later[:_SHOWN_PLACES] if each.file),
    )
    return Explanation(divergence, _loop(search, blamed), *_plot(search, event.key))


def _shown_place(pair: Pair) -> str | None:
    """A backward operation is blamed on its forward line."""
    return pair.fact("backward") or pair.event.place


def _stops(search: Search) -> Iterator[list[tuple[Pair, str | None]]]:
    """The trail's events, line by line, each line once."""
    seen = set()
    for place, group in itertools.groupby(search.trail(), lambda each: _shown_place(each[0])):
        if place not in seen:
            seen.add(place)
            yield list(itertools.islice(group, 100))


def _most_telling(stop: list[tuple[Pair, str | None]]) -> tuple[Pair, str | None]:
    operations = [each for each in stop if each[0].event.operation and not each[0].fact("result")]
    return (operations or stop)[-1]


def _place(pair: Pair, name: str | None, sources: Sources) -> Place:
    file, _, number = (_shown_place(pair) or "").rpartition(":")
    operation = None if pair.fact("result") else pair.event.operation
    if operation and pair.fact("backward") is not None:
        operation += " (backward)"
    lines = sources(file) if file else ()
    source = lines[int(number) - 1].strip() if file and int(number) <= len(lines) else None
    if source and len(source) > _LONGEST_SOURCE:
        source = source[: _LONGEST_SOURCE - 3] + "..."
    op = operation or pair.fact("compiled") or pair.fact("call")
    return Place(file or None, int(number) if file else None, op, source, *_counts(pair, name))


def _counts(pair: Pair, name: str | None) -> tuple[int | None, int | None]:
    if not (pair.first and pair.second):
        return None, None
    for each in [name] if name else pair.differing_writes():
        a, b = pair.first.writes.get(each), pair.second.writes.get(each)
        if a and b and is_bulk(a) and a.about == b.about and a.data and b.data:
            total = math.prod(json.loads(a.about[a.about.index("[") :]))
            x, y = (
                np.frombuffer(base64.b64decode(data), "uint8").reshape(total, -1)
                for data in (a.data, b.data)
            )
            return (int((x != y).any(axis=1).sum()), total) if x.shape == y.shape else (None, None)
    return None, None


def _loop(search: Search, pair: Pair | None) -> tuple[str, int] | None:
    found = None
    while pair is not None:
        if (turn := pair.fact("pass")) and pair.event.place:
            found = f"{pair.event.place.rpartition(':')[0]}:{turn[0]}", turn[1]
        pair = search.store.pair(pair.event.within) if pair.event.within else None
    return found


def _plot(search: Search, origin: int) -> tuple[tuple[float, ...], float | None, int]:
    total = sum(1 for _ in search.store.in_order())
    bars = min(_BARS, total)
    counts, sizes, position = [0] * bars, [0] * bars, None
    for number, (key, differs) in enumerate(search.store.in_order()):
        bar = number * bars // total
        sizes[bar] += 1
        counts[bar] += differs
        position = number / total if key == origin else position
    return tuple(count / size for count, size in zip(counts, sizes)), position, total
