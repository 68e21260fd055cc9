"""What is noted while a program takes batches: enough to bring a new iterator to the same place."""

from __future__ import annotations

import contextlib
import functools
import itertools
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from detsdk._libraries.torch.loading import invariance, streams
from detsdk._libraries.torch.loading.streams import Found, States, Streams
from detsdk._libraries.torch.loading.workers import Crew
from detsdk._python import thread_basics
from detsdk._python.modules import LazyModule

if TYPE_CHECKING:
    from detsdk._libraries.torch.loading.books import Book

torch = LazyModule("torch")
#: A loader, or one of its passes, as a snapshot holds it.
Entry = dict[str, Any]
#: By the number of a sampler, or by -1 for the dataset: its integer attributes.
Numbers = dict[int, dict[str, int]]
#: The attributes of an iterator that hold its `Pass`, and its `Crew`.
PASS, CREW = "_detsdk_pass", "_detsdk_crew"
MOST_JUMPS = 1000
tick = itertools.count(1).__next__


@functools.cache
def _counter() -> Any:
    return torch.autograd._get_sequence_nr


def work_done() -> int:
    """Return a count that grows when this thread computes for training, and not in a skip."""
    count: int = _counter()()
    return count


def numbers_of(loader: Any) -> Numbers:
    numbers = dict(enumerate(map(streams.numbers_in, streams.samplers_of(loader))))
    return {**numbers, -1: streams.numbers_of_dataset(loader.dataset)}


def put_numbers(loader: Any, numbers: Numbers) -> None:
    owners = {**dict(enumerate(streams.samplers_of(loader))), -1: loader.dataset}
    for owner, values in numbers.items():
        if values and owner in owners:
            vars(owners[owner]).update(values)


def length_of(value: Any) -> int | None:
    try:
        return len(value)
    except Exception:  # noqa: BLE001  # the program has not asked for it
        return None


def is_stateful(loader: object) -> bool:
    """Return whether a loader saves its own position, as torchdata's does."""
    return "snapshot_every_n_steps" in vars(loader)


def _draws_once(sampler: object) -> bool:
    """Whether it is one of torch's, which use a global generator for the first index at most."""
    return type(sampler) in (list, range, tuple) or type(sampler).__module__ in (
        "torch.utils.data.sampler",
        "torch.utils.data.distributed",
        "torch.utils.data.dataloader",
    )


class Track:
    """One loader. It holds no reference to it, so that its workers end when they would."""

    def __init__(self, loader: Any, book: Book) -> None:
        self.loader, self.book = weakref.ref(loader), book
        kinds = ", ".join(type(each).__name__ for each in streams.samplers_of(loader))
        self.is_iterable = streams.is_iterable(loader.dataset)
        size = "" if self.is_iterable else f" of {length_of(loader.dataset)}"
        #: Finds it in a snapshot, with its place among the loaders of the same name.
        self.name = f"{type(loader.dataset).__name__}{size} by {loader.batch_size} ({kinds})"
        self.dataset_name = type(loader.dataset).__name__
        self.first_numbers = numbers_of(loader)
        self.passes: list[Pass] = []
        #: The batches of all its passes that trained, and of the last one that ran to its end.
        self.total, self.length = 0, None
        if not self.is_iterable and all(map(_draws_once, streams.samplers_of(loader))):
            self.length = length_of(loader._index_sampler)  # another may shuffle to count
        #: Whether the program asks for a batch after the last, and trains between its batches.
        self.is_exhausted: bool | None = None
        self.is_trained_on = False
        #: How its persistent workers were started.
        self.creation: Entry | None = None
        #: What is left to do for the last restore(), and the count of restores that it has seen.
        self.plans: list[Any] = []
        self.restores, self.is_resumed = 0, False
        self._kept: Found | None = None
        self.streams: Streams | None = None
        #: Its own generators as it left them, once it is gone.
        self.left: States = {}
        self.copies: dict[str, tuple[str, str, int]] = {}
        self.origins: dict[str, tuple[str, int]] = {}
        weakref.finalize(loader, self._let_go).atexit = False

    def _let_go(self) -> None:
        """Keep no generator alive, since a snapshot would find it."""
        if self.streams is not None:
            self.left, self.origins = self.streams.read_kept(), self.book.origins_of(self.streams)
            self.copies = self.streams.counters_of_copies()
        self.streams = self._kept = None
        self.book.has_lost_one = True

    def find_streams(self, loader: Any, *, again: bool = False) -> Streams:
        if again or self._kept is None or self._kept:  # a long search that found none is not redone
            self._kept = streams.kept_by_dataset(loader.dataset, loader.collate_fn)
        self.streams = Streams({**streams.kept_by_samplers(loader), **self._kept})
        return self.streams


class Pass:
    """One iteration over a loader."""

    def __init__(self, track: Track, loader: Any, own: Streams) -> None:
        self.track, self.workers = track, loader.num_workers
        self._streams = weakref.ref(own)  # the iterator holds them
        self.iterator: Callable[[], Any] = lambda: None
        self.start, self.numbers = own.read_all(), numbers_of(loader)
        self.is_stateful = is_stateful(loader)
        self.dataset_state = None if self.is_stateful else streams.own_state(loader.dataset)
        self.is_first = True
        #: The batches handed out, and the steps of the sampler, which runs ahead for workers.
        self.taken = self.sampled = 0
        self.has_ended = self.is_busy = self.is_trained_on = False
        self.began = self.used = tick()
        self.work = work_done()
        #: By step, the streams that it drew from and that the program had moved before it.
        self.jumps: dict[int, States] = {}
        self.has_all_jumps = True
        #: The marks after the last step, and what the program has moved since a step drew from it.
        self._marks: dict[str, Any] = {}
        self._moved: States = {}
        #: All streams before the last batch, for those who fetch one ahead.
        self.recent: deque[tuple[int, States]] = deque(maxlen=1)
        self._is_ahead = track.book.has_trainer
        self._is_plain = all(map(_draws_once, streams.samplers_of(loader)))
        self.keys = invariance.Keys(own) if invariance.covers(loader) else None
        self.prefetch = loader.prefetch_factor or 0
        #: The rest is for a pass that is taken up again. See `rebuilding`.
        self.plan: Any = None
        self.restores = track.book.restores
        self.saved_at: int | None = None
        self.orders: list[Any] = []
        self.is_held, self.to_skip, self.first_worker = False, 0, 0
        self.replayed: States | None = None
        self.replay_until, self.is_making, self.has_other_workers = 0, False, False

    @property
    def streams(self) -> Streams:
        own = self._streams()
        assert own is not None
        return own

    @property
    def is_live(self) -> bool:
        iterator = self.iterator()
        return iterator is not None and vars(iterator).get(PASS) is self

    @property
    def crew(self) -> Crew | None:
        return vars(self.iterator()).get(CREW) if self.is_live else None

    def next_index(self, sample: Callable[[Any], Any], iterator: Any) -> Any:
        if self.is_held:
            raise StopIteration
        if self.to_skip or self.first_worker:
            count, turns, self.to_skip, self.first_worker = self.to_skip, self.first_worker, 0, 0
            for _ in range(turns):
                next(iterator._worker_queue_idx_cycle)
            for _ in range(count):
                self.next_index(sample, iterator)
        if self.track.is_iterable:
            return sample(iterator)
        number, self.sampled = self.sampled, self.sampled + 1
        if number and self._is_plain:
            indices = sample(iterator)
        elif self.keys is not None:
            indices = self.keys.sample(number, sample, iterator)
        else:
            indices = self._watched(number, sample, iterator)
        return indices if self.keys is None else self.keys.task(number, indices)

    def _watched(self, number: int, step: Callable[[Any], Any], iterator: Any) -> Any:
        if self.replayed is not None:
            self.streams.put(self.jumps.get(number, {}))
            return step(iterator)
        moved = self.streams.read_moved(self._marks)
        self._moved.update(moved)
        try:
            return step(iterator)
        finally:
            self._marks = marks = self.streams.marks()
            drawn = [name for name, (mark, _) in self._moved.items() if mark != marks[name]]
            jump = {name: self._moved.pop(name) for name in drawn}
            if jump and len(self.jumps) < MOST_JUMPS:
                self.jumps[number] = streams.unmarked(jump)
            elif jump:
                self.has_all_jumps = False

    @contextlib.contextmanager
    def replaying(self) -> Iterator[None]:
        """Draw meanwhile as the saved pass did, and leave the program's streams as they are."""
        states = self.replayed
        assert states is not None
        try:
            with self.streams.aside(states):
                yield
        finally:
            if self.has_other_workers:  # for which the sampler has run ahead by another distance
                own = [name for name in self.streams.kept if not name.startswith("dataset")]
                self.streams.put({name: states[name] for name in own})

    def next_batch(self, take: Callable[[Any], Any], iterator: Any) -> Any:
        if self.replayed is None or self.is_making:
            return self._counted(take, iterator)
        try:
            with self.replaying():
                self.streams.put(dict(self.recent).get(self.taken, {}))
                return self._counted(take, iterator)
        finally:
            if self.has_ended or self.taken >= self.replay_until:
                self.replayed = None

    def _may_be_ahead(self) -> bool:
        """Whether the program may fetch a batch before it trains on the one before."""
        return self._is_ahead or self.taken < 2

    def _counted(self, take: Callable[[Any], Any], iterator: Any) -> Any:
        track, is_new = self.track, self.replayed is None
        if self.taken and not self.is_trained_on and work_done() != self.work:
            self.is_trained_on = track.is_trained_on = True
            self._is_ahead |= self.taken > 1
            track.book.on_training(self)
        self.is_busy = True
        try:
            if not self.workers and track.is_iterable:
                return self._watched(self.taken, take, iterator)
            if is_new and not self.workers and self.keys is None and self._may_be_ahead():
                self.recent.append((self.taken, self.streams.read()))
            return take(iterator)
        except StopIteration:
            self.has_ended, track.length, track.is_exhausted = True, self.taken, True
            raise
        finally:
            if not self.has_ended:  # a batch that raised has used up its place too
                self.taken += 1
                track.total += is_new
            self.is_busy, self.used, self.work = False, tick(), work_done()


class _Starting(thread_basics.local):
    #: The pass whose iterator this thread is making.
    current: Pass | None = None


starting = _Starting()


def attach(begun: Pass, iterator: Any) -> None:
    """Make an iterator's batches count as a pass."""
    vars(iterator)[PASS], begun.iterator = begun, weakref.ref(iterator)
    vars(iterator)["_detsdk_streams"], loader = begun.streams, begun.track.loader()
    if loader is not None and not (
        loader.persistent_workers or begun.is_stateful
    ):  # these hold their iterator
        vars(iterator)["_detsdk_loader"] = loader


def run(begun: Pass, make: Callable[[], Any]) -> Any:
    """Return the iterator that `make` starts or resets for a pass."""
    outer, starting.current = starting.current, begun
    try:
        iterator = make()
    finally:
        starting.current = outer
    track = begun.track
    track.passes = [*(each for each in track.passes if each.is_live), begun]
    if crew := begun.crew:
        crew.passes += 1
    elif begun.keys is not None and begun.is_live and not begun.workers:
        fetcher, own = iterator._dataset_fetcher, begun.streams
        load = weakref.WeakMethod(fetcher.fetch)
        fetcher.fetch = lambda task: invariance.fetch_here(own, load(), task)  # type: ignore[arg-type]
    return iterator


def begin(track: Track, loader: Any, make: Callable[[], Any]) -> Any:
    """Begin a new pass."""
    own = track.find_streams(loader)
    begun = Pass(track, loader, own)
    track.book.note_origins(own)
    if any(not each.has_ended and each.taken == track.length for each in track.passes[-1:]):
        track.is_exhausted = False
    if track.passes and not track.passes[-1].is_trained_on:
        track.total = max(track.total - track.passes[-1].taken, 0)
    if loader.persistent_workers and loader._iterator is not None:
        begun.is_first = False
        attach(begun, loader._iterator)
        if begun.keys is not None:
            begun.keys.follow(invariance.draw_seed(loader))
    elif loader.persistent_workers and begun.keys is None:
        track.creation = {"start": streams.unmarked(begun.start), "numbers": begun.numbers}
    return run(begun, make)
