"""Telling whether a restored program skips the batches that it has had.

A program that was stopped in a pass may skip the batches that it has had, or begin a new epoch,
and its first calls are the same either way. So it is given a new pass. If it takes as many batches
as the snapshot says without training on them, they were skipped: their draws are undone, and the
iterator is put where the saved one stood. `fast_forward()` goes there at once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from detsdk._libraries.torch.loading import passes, rebuilding, saving, streams
from detsdk._libraries.torch.loading.passes import Entry, Numbers, Pass, Track
from detsdk._libraries.torch.loading.streams import States, Streams
from detsdk._random import lock_state, state_codec
from detsdk.errors import Message

DIFFERS = "so this run differs from an unbroken one."
NOT_SKIPPED = Message(
    "The snapshot was taken after {} batches of {}, and the program has not gone on from there, "
    f"{DIFFERS} Call detsdk.fast_forward(loader) after restore(), or skip that many batches.",
    code="batches-not-skipped",
)
_NOT_LOADED = Message(
    "The snapshot was taken after {} batches of {}, and its StatefulDataLoader begins anew, "
    f"{DIFFERS} Save the loader's state_dict() with the snapshot, and load it.",
    code="batches-not-skipped",
)
_LATE = Message(
    "A generator of the loader of {} did not exist at restore() and is left as it is, so this run "
    "may differ from an unbroken one. Make the loader and its generators before restore().",
    code="state-not-restored",
)
_GUESSED = Message(
    "The snapshot was taken at the last batch of {}, whose sampler draws once more if it is asked "
    "for another, and the lock has guessed wrongly whether it would be, "
    f"{DIFFERS} Take the snapshot after the loop, or at another batch.",
    code="state-not-restored",
)


class Plan:
    """What is left to do for one saved pass of a loader, or for a loader between two passes."""

    def __init__(self, track: Track, entry: Entry, saved: Entry | None) -> None:
        self.track, self.entry, self.saved = track, entry, saved
        is_open = saved is not None and not saved["has_ended"]
        #: The batches to skip in the pass, if there is one to go on with.
        self.batches: int | None = saved["taken"] if saved and is_open else None
        #: Where `fast_forward()` has said to go on from.
        self.wanted: int | None = None
        self.is_anew = False
        self.current: Pass | None = None
        self._seen, self._has_trained, self._has_jumped = 0, False, False
        self._work = passes.work_done()
        self._is_prompt = self._work == track.book.work_at_restore
        #: The streams before what may be a skip, and when they were read.
        self._baseline: States | None = None
        self._own_baseline: States = {}
        self._since, self._numbers = 0, Numbers()
        self._guess: bool | None = None

    def may_be_skipping(self) -> bool:
        self._look_for_training()
        return not (self._has_trained or self._has_jumped) and (
            self.current is None
            or (
                self.current.is_live
                and self.current.taken < (self.batches or 0)
                and self.entry["is_trained_on"]
            )
        )

    def is_free(self) -> bool:
        """Whether a new iterator of the loader is this plan's."""
        return self.current is None or self.current.has_ended or not self.current.is_live

    def _look_for_training(self) -> None:
        if self.current is not None and self.current.taken and passes.work_done() != self._work:
            self._has_trained = True

    def _end(self) -> None:
        self.track.plans = [each for each in self.track.plans if each is not self]
        if self.current is not None:
            self.current.plan = None

    def _mark(self, loader: Any) -> None:
        """Remember the streams, in case what follows turns out to be a skip."""
        book = self.track.book
        if self._baseline is None:
            self._baseline, self._since = self.track.find_streams(loader).read_all(), passes.tick()
            self._baseline.update(self._own_baseline)
            if book.restored is not None and passes.work_done() == book.work_at_restore:
                self._baseline.update(book.restored)  # the program has had what it drew since
        book.restored = None

    def _undo(self, loader: Any) -> None:
        self._mark(loader)
        assert self._baseline is not None
        own = self.track.find_streams(loader)
        own.put(self._baseline)
        own.put(late := self._late_generators(own))
        own.keep_counters(
            {name: each for name, each in self.entry["copies"].items() if name in late}
        )
        counted = {
            (owner, name) for owner, names in self.entry["counted"].items() for name in names
        }
        passes.put_numbers(loader, saving.only(self._numbers, counted))
        for plan in (plan for track in self.track.book.tracks for plan in track.plans):
            if plan._since >= self._since:  # theirs hold draws that are undone now
                plan._forget_baseline(own)
        self._baseline, self._own_baseline = None, {}

    def _forget_baseline(self, undone: Streams) -> None:
        """Keep only the part for this loader's own generators, which another has not put back."""
        if self._baseline is not None and self.track.streams is not None:
            shared = {id(each) for each, _ in undone.kept.values()}
            own = [n for n, (each, _) in self.track.streams.kept.items() if id(each) not in shared]
            self._own_baseline = {n: self._baseline[n] for n in own if n in self._baseline}
        self._baseline = None

    def _late_generators(self, own: Streams) -> States:
        given, saved = self.entry.get("given", {}), self.entry["generators"]
        return {
            n: saved[n] for n, (g, _) in own.kept.items() if n in saved and given.get(n) != id(g)
        }

    def begin(self, loader: Any, make: Callable[[], Any]) -> Any:
        """Return the iterator for `iter(loader)`."""
        self._look_for_training()
        earlier, track, entry = self.current, self.track, self.entry
        if earlier is not None and not self._has_trained and self._has_skipped_all():
            self._undo(loader)
            earlier, self.batches, track.total, track.passes = None, None, entry["total"], []
        elif (
            earlier is not None
            and not earlier.has_ended
            and earlier.taken == 1 < (self.batches or 0)
        ):
            self._undo(loader)  # a look at one batch, which the unbroken run had long before
            earlier, self._seen, self._has_trained = None, 0, False
        elif earlier is not None and (self._has_trained or not entry["is_trained_on"]):
            self._check_guess(earlier)
            self._end()
            return passes.begin(track, loader, make)
        if earlier is None and self.saved is not None:
            if self._is_positioned_by_program(loader):
                self.wanted = self.batches
            if self.wanted is not None:
                self._undo(loader)
                self._end()
                return rebuilding.stand_at(track, loader, entry, self.saved, self.wanted, None)
        self._mark(loader)
        if earlier is None:
            self._numbers = passes.numbers_of(loader)
            iterator = self._begin_first(loader, make)
        else:
            iterator = passes.begin(track, loader, make)
        self.current = track.passes[-1]
        self.current.plan, self._work = self, passes.work_done()
        if self.is_anew or (self.batches is None and not entry["is_trained_on"]):
            self._end()
        return iterator

    def begin_loaded(self, loader: Any, skipped: int, make: Callable[[], Any]) -> Any:
        """Return the iterator of a loader that has been given its own saved position."""
        self._undo(loader)
        self._end()
        return rebuilding.stand_stateful(self.track, loader, self.entry, skipped, make)

    def begin_stateful(self, loader: Any, make: Callable[[], Any]) -> Any:
        """Return an iterator of such a loader that has not been given one."""
        track, entry = self.track, self.entry
        self._end()
        if self.batches and self.batches != entry["length"] and not self.is_anew:
            lock_state.report_problem(_NOT_LOADED.format(self.batches, track.dataset_name))
        if entry["creation"] and rebuilding.has_same_workers(loader, entry):
            return rebuilding.begin_next(track, loader, entry)
        return passes.begin(track, loader, make)

    def _has_skipped_all(self) -> bool:
        """Whether the program has run through every earlier epoch to get here."""
        return bool(self.entry["is_trained_on"] and self._seen == self.entry["total"])

    def _is_positioned_by_program(self, loader: Any) -> bool:
        """Whether it has loaded the dataset's own state, which then goes on by itself."""
        state = self.entry["dataset_state"]
        if state is None or self.saved is None or not self.batches or not self.track.is_iterable:
            return False
        now, begin = streams.own_state(loader.dataset), self.saved["dataset_state"]
        encoded = [state_codec.encode(each) for each in (now, state, begin)]
        return not self.is_anew and self.wanted is None and encoded[0] == encoded[1] != encoded[2]

    def _begin_first(self, loader: Any, make: Callable[[], Any]) -> Any:
        """Begin the pass that would have followed the snapshot."""
        track, entry = self.track, self.entry
        self._give_late_generators(loader)
        numbers = passes.numbers_of(loader)
        by_program = saving.differences(numbers, track.first_numbers)
        is_over = self.batches in (None, entry["length"]) and entry["dataset_state"] is None
        counted = {
            (o, n) for o, v in entry["counted"].items() for n in v if is_over or "epoch" in n
        }
        passes.put_numbers(loader, saving.only(entry["counted"], counted))
        if self.batches is None and entry["dataset_state"] is not None and not entry["passes"]:
            streams.put_own_state(loader.dataset, entry["dataset_state"])
        elif self.batches and not loader.num_workers and not entry["is_invariant"]:
            self._finish_saved_pass(loader)
        passes.put_numbers(loader, by_program)
        if entry["creation"] and rebuilding.has_same_workers(loader, entry):
            return rebuilding.begin_next(track, loader, entry)
        rebuilding.end_workers(loader)  # the unbroken run had none at this point
        return passes.begin(track, loader, make)

    def _give_late_generators(self, loader: Any) -> None:
        """Restore those of a loader that was made after restore(), if they outlive an epoch."""
        own, old = self.track.find_streams(loader), self.track.book.old
        for name, state in self._late_generators(own).items():
            (first, count), (generator, handle) = (
                self.entry["origins"].get(name, ("", 0)),
                own.kept[name],
            )
            if handle.position() != first:  # the program has seeded it for this epoch
                continue
            is_old = id(generator) in old or (
                name.startswith("dataset") and id(loader.dataset) in old
            )
            if is_old or count > 1:
                own.put({name: state})
                own.keep_counters({n: e for n, e in self.entry["copies"].items() if n == name})
            elif self.batches in (None, self.entry["length"]):
                lock_state.report_problem(_LATE.format(self.track.dataset_name))
        missing = [n for n in self.entry["generators"].keys() - own.kept if n.startswith("dataset")]
        if missing and not self.track.is_iterable:
            lock_state.report_problem(_LATE.format(self.track.dataset_name))

    def _finish_saved_pass(self, loader: Any) -> None:
        """Ask the saved pass for a batch after its last, as a `for` loop would have: that draws."""
        track, entry, saved = self.track, self.entry, self.saved
        assert saved is not None
        may_be_last = entry["length"] in (None, saved["taken"]) and saved["is_live"]
        if not may_be_last or entry["is_exhausted"] is False:
            return
        own, state = track.find_streams(loader), streams.own_state(loader.dataset)
        before, numbers = own.read_all(), passes.numbers_of(loader)
        iterator = rebuilding.stand_at(track, loader, entry, saved, saved["taken"], None)
        has_ended = next(iterator, self) is self
        track.passes, track.total = [], entry["total"]
        track.is_exhausted = entry["is_exhausted"]
        drawn = set(streams.moved(before, own.read()))
        if has_ended and entry["is_exhausted"] is None and drawn:
            self._guess = not entry.get("is_second")
        if not has_ended or self._guess is False:
            own.put(before)
            passes.put_numbers(loader, numbers)
            streams.put_own_state(loader.dataset, state)

    def _check_guess(self, last: Pass) -> None:
        if self._guess not in (None, last.has_ended) and last.taken == self.batches:
            lock_state.report_problem(_GUESSED.format(self.track.dataset_name))

    def adopt(self, begun: Pass) -> None:
        """Follow an iterator that is older than restore()."""
        if self.batches is None or (begun.saved_at == begun.taken == self.batches):
            self._end()
        elif begun.taken > self.batches:
            self._end()
            lock_state.report_problem(NOT_SKIPPED.format(self.batches, self.track.dataset_name))
        else:
            self.current, begun.plan, self._seen = begun, self, begun.taken
            self._work, self._is_prompt = passes.work_done(), True
            if begun.taken == self.batches:
                self.track.book.restored = None
                self._jump(begun.iterator(), self.batches)

    def _jump(self, iterator: Any, batches: int) -> None:
        loader, saved = self.track.loader(), self.saved
        assert saved is not None
        self._undo(loader)
        rebuilding.stand_at(self.track, loader, self.entry, saved, batches, iterator)
        self.current, self._has_jumped = self.track.passes[-1], True
        self.current.plan, self._guess, self._work = self, None, passes.work_done()

    def next_batch(self, take: Callable[[Any], Any], iterator: Any) -> Any:
        self._look_for_training()
        current, saved, batches = self.current, self.saved, self.batches
        assert current is not None
        if (loader := self.track.loader()) is None:
            self._end()
            return current.next_batch(take, iterator)
        is_past = batches is not None and current.taken == batches and self._seen == batches
        if self._has_trained:
            return self._next_in_training(take, iterator, is_past=is_past)
        self._mark(loader)
        if saved is not None and batches:
            is_last = current.taken + 1 == batches
            is_midway = saved["is_live"] and batches < (self.entry["length"] or 0)
            is_sure = saved["is_trained_on"] or (is_midway and self._is_prompt)
            is_later = self._seen > current.taken and self.entry["is_trained_on"]
            is_end = is_later and self._seen + 1 == self.entry["total"]
            if is_end or (is_last and is_sure and self._seen + 1 == batches):
                self._jump(iterator, batches - 1)  # some programs hold a batch ahead
            elif is_past and not self._has_jumped and (saved["is_live"] or self._is_prompt):
                self._next_of_new_pass(take, iterator)  # which raises if the saved one was over
                self._jump(iterator, batches)
                self._end()
        assert self.current is not None
        batch = self.current.next_batch(take, iterator)
        self._seen, self._work = self._seen + 1, passes.work_done()
        is_all = self._seen >= self.entry["total"] or not self.entry["is_trained_on"]
        if self._has_jumped and is_all:
            self._end()
        return batch

    def _next_of_new_pass(self, take: Callable[[Any], Any], iterator: Any) -> Any:
        assert self.current is not None
        return self.current.next_batch(take, iterator)

    def _next_in_training(self, take: Callable[[Any], Any], iterator: Any, *, is_past: bool) -> Any:
        if self._has_jumped or self.saved is None or self.batches is None:
            self._end()
            return self._next_of_new_pass(take, iterator)
        batch = self._next_of_new_pass(take, iterator)
        self._seen += 1
        if is_past:  # so the saved pass had not come to where the program ends an epoch
            self._end()
            if self.saved["is_trained_on"] or (self.saved["is_live"] and self._is_prompt):
                lock_state.report_problem(NOT_SKIPPED.format(self.batches, self.track.dataset_name))
        return batch
