"""Handing a restored snapshot's entries to the loaders that they belong to."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

from detsdk._libraries.numpy import generators as numpy_generators
from detsdk._libraries.torch.loading import books, invariance, other_ranks, passes, rebuilding
from detsdk._libraries.torch.loading.passes import Entry, Pass, Track
from detsdk._libraries.torch.loading.plans import DIFFERS, NOT_SKIPPED, Plan
from detsdk._libraries.torch.loading.streams import Streams
from detsdk._python.modules import LazyModule
from detsdk._python.objects import instances_of
from detsdk._random import lock_state, state_codec
from detsdk.errors import Message, UsageError

torch = LazyModule("torch")
_OTHER_WORKERS = Message(
    "The snapshot was taken with other workers for {}: num_workers={}, persistent_workers={}, "
    f"worker_invariant={{}}, {DIFFERS} Resume with the same, or use lock(worker_invariant=True) "
    "in both runs.",
    code="state-not-restored",
)
_READS = Message(
    "fast_forward() has to read the {} batches of {} again, since {}. The result is the same.",
    code="batches-read-again",
)


def load(saved: list[Any]) -> Callable[[], None]:
    """Decode a snapshot's entries, and return what makes the loaders follow them."""
    entries: list[Entry] = [state_codec.decode(each) for each in saved]
    # Of loaders that are zipped, only the first is asked for a batch after its last.
    at_end = [
        e
        for e in entries
        if any(
            p["is_live"] and not p["has_ended"] and p["taken"] == e["length"] for p in e["passes"]
        )
    ]
    for entry in at_end[1:]:
        entry["is_second"] = True

    def follow() -> None:
        if (book := books.book()) is None:
            return
        book.waiting, book.restores = entries, book.restores + 1
        numpy = numpy_generators.random()
        kinds = torch.utils.data.Dataset, random.Random, numpy.Generator, numpy.RandomState
        book.old = {*map(id, instances_of(*kinds)), *book.origins} if entries else set()
        book.on_training = _warn_if_replaced
        for each in entries:
            Streams({}).keep_counters(each["copies"])
        for track in book.tracks:
            track.plans, loader = [], track.loader()
            for begun in track.passes:
                begun.plan = None
            twins = book.twins(track.name)
            if loader is not None and (entry := _entry_for(track, twins, entries, exactly=True)):
                own = track.find_streams(loader, again=True)
                other_ranks.check_seeds(entry, own, book.origins_of(own))
                own.put(entry["generators"])
                own.keep_counters(entry["copies"])
                entry["given"] = {name: id(each) for name, (each, _) in own.kept.items()}
        book.restored, book.work_at_restore = Streams({}).read_all(), passes.work_done()

    return follow


def _entry_for(
    track: Track, twins: list[Track], entries: list[Entry], *, exactly: bool = False
) -> Entry | None:
    named = [each for each in entries if each["name"] == track.name]
    place = twins.index(track)
    same = [each for each in named if each["place"][0] == place]
    if exactly or all(each["place"][1] == len(twins) for each in named):
        return same[-1] if same else None
    # Loaders that are made anew for each epoch or evaluation come and go.
    return ([each for each in same if each["passes"]] or named)[-1]


def _warn_if_replaced(training: Pass) -> None:
    """Warn if the program trains with another loader in place of one that was under way."""
    track = training.track
    for entry in track.book.waiting if not track.is_resumed else ():
        for saved in entry["passes"] if entry["dataset"] == track.dataset_name else ():
            is_unfinished = not saved["has_ended"] and saved["taken"] != entry["length"]
            if saved["is_live"] and saved["is_trained_on"] and is_unfinished:
                lock_state.report_problem(NOT_SKIPPED.format(saved["taken"], entry["dataset"]))


def claim(track: Track, loader: Any) -> None:
    """Give a loader its entry, as it is first used after a restore()."""
    book = track.book
    track.restores = book.restores
    entry = _entry_for(track, book.twins(track.name), book.waiting)
    track.is_resumed = entry is not None
    if entry is None:
        book.restored = None
        return
    is_remade = entry["place"] != (book.twins(track.name).index(track), len(book.twins(track.name)))
    book.waiting = [
        each
        for each in book.waiting
        if each is not entry
        and not (is_remade and each["name"] == track.name and not each["passes"])
    ]
    other_ranks.fit(entry, is_iterable=track.is_iterable)
    track.total, track.is_trained_on = entry["total"], entry["is_trained_on"]
    track.is_exhausted, track.length = entry["is_exhausted"], entry["length"]
    saved_passes = [] if entry.get("is_over") else entry["passes"]
    track.plans = [Plan(track, entry, each) for each in saved_passes or [None]]
    if entry["workers"] is not None and (
        entry["creation"] or any(e["taken"] and not e["has_ended"] for e in saved_passes)
    ):
        is_invariant = entry["is_invariant"]
        is_same = is_invariant or rebuilding.has_same_workers(loader, entry)
        if not is_same or is_invariant != invariance.covers(loader):
            had = entry["workers"], bool(entry["creation"]), is_invariant
            lock_state.report_problem(_OTHER_WORKERS.format(track.dataset_name, *had))


def plan_for(loader: Any) -> Plan | None:
    """Return the plan that the loader's next iterator follows."""
    if (book := books.book()) is None:
        return None
    track = book.track(loader)
    if track.restores != book.restores:
        claim(track, loader)
    # An iterator that the resumed program has made again, as by a look at the first batch.
    here = [e for e in track.passes if e.is_live and not e.plan and e.saved_at is None]
    for plan in track.plans:
        if plan.saved and plan.current is None and not plan.saved["is_trained_on"]:
            start = plan.saved["start"]["torch"][1]
            if any(e.taken == plan.batches and e.start["torch"][1] == start for e in here):
                plan.saved = plan.batches = None
    return next((plan for plan in track.plans if plan.is_free()), None)


def adopt(begun: Pass) -> None:
    """Follow an iterator that is used again after a restore()."""
    track = begun.track
    begun.restores = track.book.restores
    if (loader := track.loader()) is None or begun.is_stateful:
        return
    if track.restores != begun.restores:
        claim(track, loader)
    if plan := next((each for each in track.plans if each.current is None), None):
        plan.adopt(begun)


def fast_forward(loader: Any, batches: int | None) -> int:
    """Have the loader's next pass go on from the snapshot, and return the batches passed over."""
    plan = plan_for(loader)
    if plan is not None and plan.current is not None:
        plan = None
    had = (plan.batches or 0) if plan else 0
    if batches not in (None, 0, had):
        raise UsageError(
            f"The restored snapshot was taken after {had} batches of this loader's pass, not "
            f"{batches}. Call restore() first, with the snapshot of the same checkpoint.",
            code="snapshot-mismatch",
        )
    if plan is None or plan.saved is None or plan.batches is None:
        return 0
    if batches == 0 and had:
        plan.is_anew = had == plan.entry["length"]
        return 0
    plan.wanted, track = had, plan.track
    if rebuilding.must_read(track, loader, plan.entry, plan.saved, had):
        why = "the snapshot lacks the states of this rank's workers"
        if track.is_iterable:
            why = "an iterable dataset can skip only by load_state_dict() and a small state_dict()"
        lock_state.warn_once(_READS.format(had, track.dataset_name, why))
    return had


def _resumable(loader: Any) -> tuple[Plan, int] | None:
    is_loader = issubclass(type(loader), torch.utils.data.DataLoader)
    plan = plan_for(loader) if is_loader and not passes.is_stateful(loader) else None
    if plan is None or plan.saved is None or plan.current is not None:
        return None
    return plan, plan.saved["taken"]


def place_of(loader: Any) -> int | None:
    """Return how many batches the loader's restored pass had given, if it has one."""
    found = _resumable(loader)
    return found[1] if found else None


def go_on(loader: Any, *, ahead: int = 0, batches: int | None = None) -> bool:
    """Do as `fast_forward` for a trainer, which holds batches `ahead`. False if it has no place."""
    if found := _resumable(loader):
        plan, taken = found
        plan.wanted = max(taken - ahead, 0) if batches is None else min(batches, taken)
    return found is not None


def expect_trainer() -> None:
    """Say that the passes from now on may be a batch ahead of the training."""
    if book := books.book():
        book.has_trainer = True


def end_other_passes() -> None:
    """Say that only the passes that were asked for go on, and that no other is asked for more."""
    for entry in book.waiting if (book := books.book()) else ():
        entry.update(is_over=True, is_trained_on=False)
