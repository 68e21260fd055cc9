"""Each pass over a random `tf.data` pipeline, and taking up the one that a snapshot interrupted.

A pass is decided by its sources' counts when it begins. The first pass after `restore()` gets the
counts of the interrupted one, so that the program can skip the batches that it has had.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

from detsdk._libraries.tensorflow import pipelines, sources
from detsdk._libraries.tensorflow.caches import Reach
from detsdk._python.modules import LazyModule
from detsdk._random import lock_state, scopes
from detsdk.errors import Message

tf = LazyModule("tensorflow")
_INFINITE = -1
_ticks = itertools.count(1)
#: By the id of the iterator's resource, which the pass keeps alive.
live: weakref.WeakValueDictionary[int, Pass] = weakref.WeakValueDictionary()
_dropped: weakref.WeakSet[Pass] = weakref.WeakSet()
#: How many elements those have given that have ended.
lengths: set[int] = set()
_NOT_SKIPPED = (
    "The snapshot was taken after {0} batches of a pass over a tf.data dataset, and this run "
    "trains on them again. Skip {0} batches, or take the snapshot once the loop is over."
)
_MADE_LATE = Message(
    "A tf.data dataset was not restored: this process has given it another seed than the "
    "snapshot's. Make it before restore(), with the same lock and after the same tf.random calls, "
    "or give its shuffle a seed.",
    code="state-not-restored",
)


class Training:
    """Counts gradients and updates, by which skipping batches is told from training on them."""

    count = 0


class Place:
    """Where a pass stood at the snapshot that has been restored."""

    def __init__(self, saved: dict[str, Any], entries: Sequence[dict[str, Any]]) -> None:
        self.saved, self.position, self.has_ended = saved, saved["position"], saved["ended"]
        self.entries = [entries[index] for index in saved["sources"]]
        #: The state outside the pipeline, as restore() has left it.
        self.outside: dict[str, Any] | None = None
        #: Whether the next pass is to leave out the batches before it by itself.
        self.is_wanted = False

    def sources_in(self, pipeline: pipelines.Pipeline) -> list[sources.Source] | None:
        """Return its sources in this process, or None if it is no pass over this pipeline."""
        if not self.entries:
            return [] if pipeline.shape == self.saved["shape"] else None
        by_entry = {id(each.entry): each for each in pipeline.sources}
        found = [by_entry[id(entry)] for entry in self.entries if id(entry) in by_entry]
        return found if len(found) == len(self.entries) else None


def place_in(pipeline: pipelines.Pipeline) -> Place | None:
    """Return the restored place of a pass over a pipeline, until that has been reached."""
    places = sources.restored().places
    return next((each for each in places if each.sources_in(pipeline) is not None), None)


class Pass:
    """One iterator over a pipeline. It is made just before that, and sets the counts for it."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.pipeline, self.resource = dataset, pipelines.of(dataset), None
        self.process = scopes.root()
        self.maker = scopes.site("tensorflow.python").module
        #: The elements given or skipped so far. None if a loop inside a graph has taken some.
        self.position: int | None = self.pipeline.skipped
        length = int(dataset.cardinality())
        self.length = length if length < 0 else length + self.pipeline.skipped
        self.is_over = self.has_read = False
        self.begun_at = self.used_at = next(_ticks)
        self._trained = Training.count
        #: The sources that a checkpoint of the iterator, if one was loaded, did not hold.
        self.not_loaded: list[sources.Source] | None = None
        self._outside: dict[str, Any] | None = None
        self._place: Place | None = None
        self._replays = self._has_trained = self._is_habit = False
        for source in self.pipeline.cached:
            if source.is_cached and source.entry is not None and source.moved_from is not None:
                source.set(source.moved_from)  # a look at the first batch has not filled it
        self._begin()

    @property
    def is_by_keras(self) -> bool:
        return self.maker.startswith(("keras.", "tf_keras."))

    @property
    def has_ended(self) -> bool | None:
        """Whether it has no more to give. None if only another read would tell."""
        if self.is_over or self.length == _INFINITE:
            return self.is_over
        if self.position is None or (self.length < 0 and self.position):
            return None
        return 0 < self.length <= self.position

    def _begin(self) -> None:
        if place := place_in(self.pipeline):
            restored = sources.restored()
            is_skipped = self.pipeline.skipped == place.position != place.saved["skipped"]
            goes_on = restored.is_replaying if place.saved["keras"] else not place.has_ended
            self._take_up(place, replays=is_skipped or goes_on or place.is_wanted)
        else:
            self._start = [each.get() for each in self.pipeline.sources]
        for source in self.pipeline.sources:
            source.begun_at = self.begun_at

    def _take_up(self, place: Place, *, replays: bool) -> None:
        """Set the counts for the interrupted pass, or else for the one after it."""
        self._place, self._replays = place, replays
        counts = place.saved["start"] if replays else [each["count"] for each in place.entries]
        for source, count in zip(place.sources_in(self.pipeline) or (), counts):
            source.set(count)
        self._start = [each.get() for each in self.pipeline.sources]

    def _open(self, dataset: Any) -> None:
        tf.raw_ops.MakeIterator(dataset=dataset._variant_tensor, iterator=self.resource)

    def stop(self) -> None:
        """End the threads that prefetch for it, which could take seeds at any time."""
        self._open(self.dataset.take(0))

    def begin_again(self) -> None:
        self._begin()
        self._open(self.dataset)

    def _advance(self) -> bool:
        spec = self.dataset._flat_structure
        element = tf.raw_ops.IteratorGetNextAsOptional(iterator=self.resource, **spec)
        return bool(tf.raw_ops.OptionalHasValue(optional=element))

    def _replay(self, place: Place, count: int) -> None:
        """Begin the interrupted pass in place of this one, and read past its first elements."""
        self.stop()
        self._take_up(place, replays=True)
        self._outside = place.saved["outside"]
        self.pipeline.set_outside(self._outside)
        self._open(pipelines.without_skip(self.dataset))
        all(self._advance() for _ in range(count))

    def drop(self) -> None:
        """Let go of the iterator. The program may have left its loop in order to save and stop."""
        live.pop(id(self.resource), None)
        self.resource = self.dataset = None
        self._has_trained = Training.count != self._trained
        count = (self.position or 0) - self.pipeline.skipped  # one is a look at a first batch
        if not (self.has_ended or self.is_by_keras) and count > (0 if self._has_trained else 1):
            for history in self.pipeline.histories:
                self._is_habit |= getattr(history.dropped, "position", None) == self.position
                history.dropped = self
            _dropped.add(self)

    def _leave_place(self) -> None:
        places = sources.restored().places
        places[:] = [each for each in places if each is not self._place]

    def before_read(self) -> None:
        place = self._place
        if not self.has_read:
            self.has_read, self._trained, self.not_loaded = True, Training.count, None
            if any(each.was_missed() for each in self.pipeline.sources):
                lock_state.report_problem(_MADE_LATE)
            if place:
                self._enter(place)
            self._outside = self._outside or self.pipeline.outside()
        elif place and self._replays:
            self._place = None if (self.position or 0) >= place.position else place
            may_skip = "_SkipDataset" in self.pipeline.kinds
            if place.saved["trains"] and Training.count != self._trained and not may_skip:
                self._leave_place()
                self._place = None
                text = _NOT_SKIPPED.format(place.position)
                lock_state.report_problem(Message(text, code="state-not-restored"))
        elif place and place.saved["dropped"] and self._has_skipped_to(place):
            self._replay(place, place.position)
            self._notice_place()
            self._place = None

    def _has_skipped_to(self, place: Place) -> bool:
        is_there = self.has_read and self.position == place.position
        return bool(is_there and place.saved["trains"] and Training.count == self._trained)

    def _enter(self, place: Place) -> None:
        place.outside = place.outside or self.pipeline.outside()
        is_open = place.has_ended is None and not (place.saved["keras"] or self.pipeline.skipped)
        if self._replays and is_open and place.position and not place.is_wanted:
            # Only the pass itself can tell whether it had more to give.
            self.pipeline.set_outside(place.saved["outside"])
            place.has_ended = not all(self._advance() for _ in range(place.position + 1))
            self.stop()
            self.begin_again()
            if place.has_ended and not all(each.is_older for each in self.pipeline.sources):
                lock_state.report_problem(_MADE_LATE)
        self._outside = (self._replays and place.saved["outside"]) or place.outside
        self.pipeline.set_outside(self._outside)
        if self._replays and self._outside and self.pipeline.skipped:
            self._replay(place, self.pipeline.skipped)  # the generators change once it has skipped
        while place.is_wanted and (self.position or 0) < place.position and self._advance():
            self.position = (self.position or 0) + 1
        if not self._replays or not place.position or "_SkipDataset" in self.pipeline.kinds:
            self._leave_place()
        self._notice_place()
        if place.position is None or (self._replays and (self.position or 0) >= place.position):
            self._place = None

    def after_read(self, count: int | None) -> None:
        self.position = None if count is None or self.position is None else self.position + count
        self.used_at = next(_ticks)
        if self.pipeline.cached and self.position == self.pipeline.skipped + 1:
            self.note_caches()
        if self._place:
            self._notice_place()
        if self.position == self.length:
            if self.pipeline.draws_at_end:
                self._advance()  # or the next pass would race with the thread that does this
            self._note_end()

    def _notice_place(self) -> None:
        place = self._place
        if place and not self._replays and self.position == place.position:
            sources.restored().in_doubt = self
        elif place and self._replays and self.position in (place.position, None):
            self._leave_place()
            self.pipeline.set_outside(place.outside)
            if place.saved["shared"]:  # other passes have taken seeds meanwhile
                for source in place.sources_in(self.pipeline) or ():
                    source.set(max(source.get(), (source.entry or {}).get("count", 0)))

    def _note_end(self) -> None:
        is_whole = "_TakeDataset" not in self.pipeline.kinds
        self.note_caches(has_ended=True)
        self.pipeline.note_filled(self._outside)
        lengths.add((self.position or 0) - self.pipeline.skipped)
        for history in self.pipeline.histories if is_whole or self.length != 1 else ():
            history.ended_at = self.used_at
        for source in self.pipeline.sources:
            source.passes += is_whole

    def end(self) -> None:
        """Note that a read has found nothing."""
        if not self.is_over and self.position != self.length:
            self._note_end()
        self.is_over = True
        self.undo_if_skipped()

    def undo_if_skipped(self) -> None:
        """Take it back if it followed a finished pass, and the program took it for that one."""
        place = self._place
        if sources.restored().in_doubt is self:
            sources.restored().in_doubt = None
        if place and not self._replays and self._has_skipped_to(place):
            self._take_up(place, replays=False)
            self._place = None
            self.pipeline.set_outside(place.outside)

    def note_caches(self, *, has_ended: bool = False) -> None:
        """Note which sources a full cache has cut off, and their counts when they filled it."""
        for source, start in zip(self.pipeline.sources, self._start):
            if source in self.pipeline.cached and not source.is_cached and self.has_read:
                if has_moved := source.get() != start:
                    source.moved_from = start
                reach = self.pipeline.cached[source]
                is_full = (has_ended and reach is Reach.ALL) or not has_moved
                source.is_cached = source.moved_from is not None and is_full
                source.may_be_cached = reach is Reach.UNKNOWN and has_moved and not start

    def load(self, deserialize: Any) -> Any:
        """Load a checkpoint of the iterator, and find out which counts that sets."""
        self.stop()
        counting = [each for each in self.pipeline.sources if isinstance(each, sources.Reshuffling)]
        counts = [each.get() for each in counting]
        options = tf.data.Options()
        options.experimental_warm_start = False
        self._open(self.dataset.with_options(options))
        for source, count in zip(counting, counts):
            source.set(count + 1)  # seeds are taken in pairs, so a loaded count is even
        try:
            return deserialize()
        finally:
            self.not_loaded = [
                each for each in self.pipeline.sources if each not in counting or each.get() % 2
            ]
            for source in set(counting).intersection(self.not_loaded):
                source.set(source.get() - 1)
            self.position, self.is_over, self.has_read = None, False, False
            if self._place:
                self.adopt(self._place)

    def is_at(self, place: Place) -> bool:
        """Whether the program has brought it there itself, by a checkpoint or by skipping."""
        if (found := place.sources_in(self.pipeline)) is None:
            return False
        starts = [self._start[self.pipeline.sources.index(each)] for each in found]
        has_skipped = self.has_read and (starts, self.position) == (
            place.saved["start"],
            place.position,
        )
        return has_skipped or self.not_loaded is not None

    def adopt(self, place: Place) -> None:
        """Count as the interrupted pass from now on."""
        self._place = place
        self._leave_place()
        self._place, self.position, self._outside = None, place.position, place.saved["outside"]
        self._trained = Training.count - place.saved["trains"]
        for source, start in zip(place.sources_in(self.pipeline) or (), place.saved["start"]):
            self._start[self.pipeline.sources.index(source)] = start
            if not (source.entry and source in (self.not_loaded or ())):
                continue
            if self.pipeline.cached.get(source) is Reach.ALL:  # it had run out: the cache was full
                source.is_cached, source.moved_from = True, start
            source.set(start if source.is_cached else source.entry["count"])

    def describe(self, order: Sequence[sources.Source]) -> dict[str, Any]:
        """Return its place, for a snapshot that has these sources."""
        own, is_dropped = self.pipeline.sources, self.resource is None
        trains = self._has_trained if is_dropped else Training.count != self._trained
        return {
            "sources": [order.index(each) for each in own],
            "start": [s.moved_from if s.is_cached else n for s, n in zip(own, self._start)],
            "shape": self.pipeline.shape,
            "position": self.position,
            "skipped": self.pipeline.skipped,
            # After a loop that was left, a new pass begins, until the program is seen to skip.
            "ended": (trains or self._is_habit) if is_dropped else self.has_ended,
            "dropped": is_dropped,
            "keras": self.is_by_keras,
            "trains": trains and not self.is_by_keras,
            "shared": any(each.begun_at > self.begun_at for each in own),
            "outside": self._outside,
        }


def unfinished(*, with_dropped: bool = False) -> list[Pass]:
    """Return the passes that the program may go on with, from the one that it used last."""
    found = [
        each
        for each in [*live.values(), *(_dropped if with_dropped else ())]
        if not each.is_over
        and each.process is scopes.root()
        and all(history.ended_at <= each.used_at for history in each.pipeline.histories)
    ]
    return sorted(found, key=lambda each: -each.used_at)
