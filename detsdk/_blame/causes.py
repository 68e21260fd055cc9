"""Why the runs part at an origin, and what to do about it."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from detsdk._blame.flow import Origin
from detsdk._blame.pairs import Pair, whole_of
from detsdk._blame.search import Search
from detsdk._tracing import events

#: Each kind of cause: what it is called, and its cure.
KINDS = {
    "clock": (
        "the clock",
        "keep the clock out of the result: use a fixed seed, a count of steps, or a constant",
    ),
    "process-id": ("a process or thread id", "use a fixed number, such as the worker's index"),
    "entropy": ("system entropy", "draw from a seeded generator, or pass the value in"),
    "address": ("memory addresses", "keep the items in a list or a dict, or sort them by a name"),
    "hash": ("hash order", "sort the items, or fix hashing: make lock() the first line"),
    "completion-order": (
        "completion order",
        "keep each result under its index, and combine them in that order",
    ),
    "threads": ("completion order", "run the call on one thread, as with n_jobs=1"),
    "generator-race": (
        "a race on a generator",
        "give each thread or task a generator of its own, seeded with its index",
    ),
    "memory-race": (
        "a race on memory",
        "let each worker compute on its own, and combine the results in a fixed order",
    ),
    "uninitialised": (
        "uninitialised memory",
        "allocate with zeros(), or write every element before it is read",
    ),
    "leftover-file": (
        "a file that an earlier run left behind",
        "start each run in an empty folder, or delete the file first",
    ),
    "generator": ("a generator in another state", "seed it, or call detsdk.lock(seed) first"),
    "state": (
        "a value that changed outside the traced code",
        "look at what else holds it: an earlier call, a library's thread, or native code",
    ),
    "kernel": (
        "an operation that is not deterministic",
        "run it under the lock, on one thread, or use another operation",
    ),
    "compiled": ("compiled code", "turn compilation off and verify again, to see the operation"),
    "library": (
        "code that is not traced",
        "give the call a seed, one thread and no time limit, where it takes them",
    ),
}
_SOURCE_KINDS = {"queue": "completion-order", "files": "leftover-file"}
_BY_STRENGTH = ("entropy", "clock", "process-id", "address", "uninitialised", "completion-order")


class Cause(NamedTuple):
    kind: str
    text: str
    #: The event to blame, which for a race may be the other side's.
    pair: Pair

    @property
    def cure(self) -> str:
        return KINDS[self.kind][1]


#: The kind, what was seen, and perhaps another event to blame.
_Found = tuple[Any, ...]


def cause_of(search: Search, origin: Origin, child: Pair | None) -> Cause:
    """`child` is the operation inside it that first differs."""
    pair = origin.pair
    for find in _source, _race, _unordered, _unexplained, _last_resort:
        if found := find(search, origin):
            kind, detail, *blamed = found
            return Cause(kind, f"{detail} ({KINDS[kind][0]})", blamed[0] if blamed else pair)
    compiled = pair.fact("compiled") or (child and child.fact("compiled"))
    operation = pair.event.operation or (
        child and child.fact("is_partial") and child.event.operation
    )
    if compiled:
        return Cause(
            "compiled",
            f"the fault is inside compiled code ({compiled}), which cannot be traced",
            pair,
        )
    if operation:
        return Cause("kernel", f"{operation} gives other bits for the same inputs", pair)
    call = pair.fact("call") or "this line"
    return Cause(
        "library",
        f"{call} gives another result for the same inputs; the trace cannot see inside it",
        pair,
    )


def _source(search: Search, origin: Origin) -> _Found | None:
    sources = {kind: name for kind, name, _ in reversed(search.store.sources_of(origin.pair))}
    kind = next((each for each in _BY_STRENGTH if each in sources), None)
    return None if kind is None else (kind, f"{sources[kind]}, called at {origin.pair.event.place}")


def _race(search: Search, origin: Origin) -> _Found | None:
    pair = origin.pair
    names = origin.unexplained or [
        name
        for name, each in pair.event.reads.items()
        if each.identity and events.FILE not in each.flags
    ]
    is_queue = any(each[0] == "queue" for each in search.store.sources_of(pair))
    for name in sorted(names, key=lambda name: events.GENERATOR not in pair.read(name).flags):
        rivals, flags = search.flow.rivals(pair, [name]), pair.read(name).flags
        is_shared = events.SHARED in flags and "c" in pair.event.thread.split("|")[1]
        if is_queue or not (rivals or is_shared):
            continue
        shown = _shown(name, pair)
        who = "other processes" if events.SHARED in flags else "other threads"
        if events.GENERATOR in flags:
            return (
                "generator-race",
                f"{who} draw from {shown} too, and whoever asks first gets the next numbers",
            )
        writer = search.store.pair(rivals[0].key) if rivals else None
        is_collector = (
            pair.event.thread.endswith("|0") and len({each.thread for each in rivals}) > 1
        )
        if writer and is_collector and not is_shared:
            return (
                "completion-order",
                f"threads write to {shown} in the order in which they finish",
                writer,
            )
        at = f", at {writer.event.place}" if writer else ""
        return "memory-race", f"{who} write to {shown} meanwhile{at}"
    return None


def _unordered(search: Search, origin: Origin) -> _Found | None:
    pair = origin.pair
    first = search.store.first_pass(pair)
    sources = {kind: name for kind, name, _ in search.store.sources_of(pair)}
    has_set = first.fact("makes_set")
    for flag, kind in (events.BY_ADDRESS, "address"), (events.BY_HASH, "hash"):
        for name, value in first.event.reads.items():
            if flag in value.flags:
                return kind, f"the order of the set {whole_of(name)}"
    if not (has_set or "hash" in sources) or origin.unexplained:
        return None
    kind = "hash" if first.fact("hashes_at_random") else "address"
    return kind, "the order of a set" if has_set else f"hash, called at {pair.event.place}"


def _unexplained(search: Search, origin: Origin) -> _Found | None:
    for name in origin.unexplained:
        flags, shown = origin.pair.read(name).flags, _shown(name, origin.pair)
        if events.FILE in flags:
            return "leftover-file", f"{shown} has other contents when it is read"
        return (
            "generator" if events.GENERATOR in flags else "state",
            f"{shown} differs before this line",
        )
    return None


def _last_resort(search: Search, origin: Origin) -> _Found | None:
    pair = origin.pair
    call = pair.fact("call") or pair.fact("compiled") or "this line"
    if pair.fact("entropy"):
        return "entropy", f"something in {call} has no seed, and asks the system for one"
    for kind, name, _ in search.store.sources_of(pair):
        if kind in _SOURCE_KINDS:
            return _SOURCE_KINDS[kind], f"{name}, called at {pair.event.place}"
    if pair.fact("command"):
        return "library", "a command that this line starts gives another result"
    if pair.fact("threads") and not pair.fact("compiled"):
        return (
            "threads",
            f"{call} starts threads, and its result follows the order in which they finish",
        )
    return None


def _shown(name: str, pair: Pair) -> str:
    if pair.event.operation and re.fullmatch(r"[\d#]+", name):
        is_generator = events.GENERATOR in pair.read(name).flags
        return (
            f"the generator of {pair.event.operation}"
            if is_generator
            else f"an input of {pair.event.operation}"
        )
    return whole_of(name)
