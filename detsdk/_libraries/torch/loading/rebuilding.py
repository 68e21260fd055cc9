"""Making an iterator that stands where a snapshot's entry says.

The pass is begun again from the streams that it began with, aside from the program's own. Then it
skips indices and gives its workers their states, or, where that cannot be done, reads the batches.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

from detsdk._libraries.torch.loading import passes, saving, streams
from detsdk._libraries.torch.loading.passes import Entry, Pass, Track
from detsdk._python.modules import loaded
from detsdk._random import lock_state
from detsdk.errors import Message

_SHORT = Message(
    "{} has only {} batches now, and the snapshot was taken after {}, so this run differs from an "
    "unbroken one. Resume with the same data.",
    code="state-not-restored",
)


def _shut_down(iterator: Any) -> None:
    if hasattr(iterator, "_shutdown_workers"):
        iterator._shutdown_workers()


def end_workers(loader: Any) -> None:
    """End a loader's persistent workers, so that its next pass starts new ones."""
    if loader.persistent_workers:
        _shut_down(loader._iterator)
        loader._iterator = None


def _new_iterator(loader: Any, old: Any) -> Any:
    """Return a new iterator, which is the object `old` if the program holds one already."""
    if old is not None:
        _shut_down(old)
        vars(old).clear()
        type(old).__init__(old, loader)
        return old
    end_workers(loader)
    iterator = type(loader)._get_iterator(loader)
    if loader.persistent_workers:
        loader._iterator = iterator
    return iterator


def _in_later_pass(begun: Pass, loader: Any, creation: Entry, old: Any) -> Any:
    """Start persistent workers as they were first started, and hand them a pass that came later."""
    numbers, begun.is_held = passes.numbers_of(loader), True
    passes.put_numbers(loader, creation["numbers"])
    try:
        with begun.streams.aside(dict(creation["start"])):
            iterator = _new_iterator(loader, old)
    finally:
        passes.put_numbers(loader, numbers)
        begun.is_held = False
    loaded("torch.utils.data.dataloader")._BaseDataLoaderIter._reset(iterator, loader)
    for _ in range(iterator._prefetch_factor * iterator._num_workers):
        iterator._try_put_index()
    return iterator


def begin_next(track: Track, loader: Any, entry: Entry) -> Any:
    """Begin a new pass with persistent workers that go on from where the entry's left off."""
    begun = Pass(track, loader, track.find_streams(loader))
    begun.is_first, track.creation = False, entry["creation"]
    begun.orders = [{"begin": state} for state in entry["idle"]]
    return passes.run(begun, lambda: _in_later_pass(begun, loader, entry["creation"], None))


def has_same_workers(loader: Any, entry: Entry) -> bool:
    is_persistent = loader.persistent_workers or not entry["creation"]
    return bool(entry["workers"] == loader.num_workers and is_persistent)


def must_read(track: Track, loader: Any, entry: Entry, saved: Entry, batches: int) -> bool:
    """Return whether the first batches have to be loaded to get past them."""
    if not batches or entry["is_invariant"]:
        return False
    if not loader.num_workers:
        is_stateful = (entry["dataset_state"], saved["iterator_state"]) != (None, None)
        return track.is_iterable and not (is_stateful and batches == saved["taken"])
    if not (saved["workers"] and has_same_workers(loader, entry)):
        return True
    counts = saving.shares(batches, [each["count"] for each in saved["workers"]])
    states = [each["at"].get(count) for each, count in zip(saved["workers"], counts)]
    return any(
        each is None or (track.is_iterable and (each["dataset"], each["iterator"]) == (None, None))
        for each in states
    )


def resumed_pass(track: Track, loader: Any, entry: Entry, saved: Entry) -> Pass:
    """Return a pass with the past of a saved one, which has not handed out a batch yet."""
    passes.put_numbers(loader, saved["numbers"])
    own = track.find_streams(loader)
    with own.aside(dict(saved["start"])):
        begun = Pass(track, loader, own)
    begun.is_first, begun.is_trained_on = saved["is_first"], saved["is_trained_on"]
    begun.jumps, begun.has_all_jumps = dict(saved["jumps"]), saved["has_all_jumps"]
    begun.recent.extend(saved["recent"])
    begun.replayed, begun.dataset_state = dict(saved["start"]), saved["dataset_state"]
    begun.replay_until = saved["taken"] + saved["has_ended"]
    track.total, begun.has_other_workers = entry["total"], entry["workers"] != loader.num_workers
    if has_same_workers(loader, entry):
        track.creation = entry["creation"]
        begun.orders = [{"begin": each["begin"]} for each in saved["workers"]]
    return begun


def stand_at(track: Track, loader: Any, entry: Entry, saved: Entry, batches: int, old: Any) -> Any:
    """Return an iterator whose next batch follows the first `batches` of a saved pass."""
    reads = must_read(track, loader, entry, saved, batches)
    begun = resumed_pass(track, loader, entry, saved)
    is_by_state = not reads and batches > 0 and not loader.num_workers and begun.keys is None
    state = entry["dataset_state"] if is_by_state else saved["dataset_state"]
    streams.put_own_state(loader.dataset, state)
    if not reads:
        _skip(begun, saved, batches)
    make: Callable[[], Any] = functools.partial(_new_iterator, loader, old)
    if track.creation and not begun.is_first:
        make = functools.partial(_in_later_pass, begun, loader, track.creation, old)
    with begun.replaying():
        iterator = passes.run(begun, make)
        if is_by_state:
            source = getattr(iterator._dataset_fetcher, "dataset_iter", None)
            streams.put_own_state(source, saved["iterator_state"])
        if not loader.num_workers:
            count, begun.to_skip = begun.to_skip, 0
            with contextlib.suppress(StopIteration):
                for _ in range(count):
                    iterator._next_index()
    iterator._num_yielded = begun.taken
    if begun.taken >= begun.replay_until:
        begun.replayed = None
    _read(begun, iterator, batches)
    return iterator


def _skip(begun: Pass, saved: Entry, batches: int) -> None:
    begun.taken, begun.to_skip = batches, 0 if begun.track.is_iterable else batches
    if begun.orders and batches:
        counts = saving.shares(batches, [each["count"] for each in saved["workers"]])
        is_last = map(operator.ne, counts, saving.shares(batches - 1, counts))
        begun.first_worker = list(is_last).index(True) + 1
        for order, each, count in zip(begun.orders, saved["workers"], counts):
            order.update(count=count, at=each["at"])


def _read(begun: Pass, iterator: Any, batches: int) -> None:
    while begun.taken < batches:
        try:
            next(iterator)
        except StopIteration:
            lock_state.report_problem(_SHORT.format(begun.track.dataset_name, begun.taken, batches))
            return


def stand_stateful(
    track: Track, loader: Any, entry: Entry, skipped: int, make: Callable[[], Any]
) -> Any:
    """Let a loader go to its own saved place, for which it reads all but `skipped` batches."""
    saved = entry["passes"][-1]
    begun = resumed_pass(track, loader, entry, saved)
    if begun.orders:
        counts = saving.shares(skipped, [each["count"] for each in saved["workers"]])
        for order, each, count in zip(begun.orders, saved["workers"], counts):
            order.update(count=count, at=each["at"])
    if saved["has_ended"]:
        begun.orders = [{"next": state} for state in entry["idle"]]
    begun.sampled, begun.is_making = skipped, True
    with begun.streams.aside(dict((entry["creation"] or saved)["start"])):
        iterator = passes.run(begun, make)
    begun.is_making, begun.replayed = False, None
    begun.taken, begun.has_ended = saved["taken"], saved["has_ended"]
    return iterator
