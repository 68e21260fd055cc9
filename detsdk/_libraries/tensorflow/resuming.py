"""The state inside TensorFlow's datasets and functions, in a snapshot, and the patches for it."""

from __future__ import annotations

import contextlib
import copy
import functools
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from detsdk._libraries.tensorflow import (
    eager,
    kernels,
    passes,
    pipelines,
    seeded_ops,
    sources,
    stateless,
)
from detsdk._libraries.tensorflow.passes import Pass, Place, Training
from detsdk._python.modules import LazyModule, loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around, before
from detsdk._random import scopes
from detsdk.errors import UsageError

tf = LazyModule("tensorflow")
NAME = "tensorflow.resume"
PASS, _TRACE = "_detsdk_pass", "_detsdk_trace"
_READS = ("IteratorGetNext", "IteratorGetNextAsOptional", "IteratorGetNextSync")


def _is_running() -> bool:
    return bool(tf.executing_eagerly()) and scopes.root() is not None


@around
def _beginning(original: Function, self: Any, dataset: Any) -> None:
    if not (_is_running() and pipelines.of(dataset).is_random):
        original(self, dataset)
        return
    if earlier := sources.restored().in_doubt:
        earlier.undo_if_skipped()
    begun = Pass(dataset)
    original(self, dataset)
    begun.resource = self._iterator_resource
    vars(self)[PASS] = passes.live[id(begun.resource)] = begun
    weakref.finalize(self, begun.drop).atexit = False


@around
def _reading(original: Function, self: Any) -> Any:
    if (current := vars(self).get(PASS)) is None or not tf.executing_eagerly():
        return original(self)
    current.before_read()
    try:
        element = original(self)
    except tf.errors.OutOfRangeError:
        current.end()
        raise
    is_optional = original.__name__ == "get_next_as_optional"
    if (
        is_optional
        and (current.has_ended is not False or current.length < -1)
        and not element.has_value()
    ):
        current.end()
    else:
        current.after_read(1)
    return element


@around
def _loading(original: Function, resource: Any, *args: Any, **kwargs: Any) -> Any:
    deserialize = functools.partial(original, resource, *args, **kwargs)
    current = passes.live.get(id(resource)) if tf.executing_eagerly() else None
    return current.load(deserialize) if current else deserialize()


class _Trace:
    """What one trace of a `tf.function` does that matters to a resume."""

    def __init__(self, function: Any) -> None:
        kinds = stateless.kinds_in(function.graph)
        self.kernels = kernels.Kernels(function) if any(map(stateless.is_drawing, kinds)) else None
        self.trains = any(kind.startswith(("Assign", "ResourceApply")) for kind in kinds)
        #: By input that may be an iterator: the elements that a call takes, if that is fixed.
        self.reads: dict[int, int | None] = {}
        for index, tensor in enumerate(function.graph.inputs):
            if tensor.dtype == tf.resource and not kinds.isdisjoint(_READS):
                users = [each.type for each in tensor.consumers()]
                if "ReadVariableOp" not in users and users:
                    self.reads[index] = len(users) if set(users) <= set(_READS) else None


@around
def _calling(original: Function, self: Any, tensor_inputs: Any, captured_inputs: Any) -> Any:
    if not tf.executing_eagerly():
        return original(self, tensor_inputs, captured_inputs)
    trace = vars(self).get(_TRACE) or vars(self).setdefault(_TRACE, _Trace(self))
    inputs = [*tensor_inputs, *captured_inputs] if trace.reads else []
    found = ((passes.live.get(id(inputs[index])), count) for index, count in trace.reads.items())
    reads = [(current, count) for current, count in found if current]
    for current, _ in reads:
        current.before_read()
    try:
        resumed = trace.kernels and trace.kernels.call(self, tensor_inputs, captured_inputs)
        result = resumed[0] if resumed else original(self, tensor_inputs, captured_inputs)
    except tf.errors.OutOfRangeError:
        for current, _ in reads:
            current.end()
        if trace.kernels:
            trace.kernels.is_known = False  # some of its ops may have run
        raise
    for current, count in reads:
        current.after_read(count)
    Training.count += trace.trains
    return result


@before
def _counting_gradients(_tape: Any) -> None:
    Training.count += 1


def patch() -> Iterator[Patch]:
    yield from sources.patch()
    yield from seeded_ops.patch()
    iterator = loaded("tensorflow.python.data.ops.iterator_ops").OwnedIterator
    yield Patch(iterator, "_create_iterator", _beginning)
    yield Patch(iterator, "_next_internal", _reading)
    yield Patch(iterator, "get_next_as_optional", _reading)
    yield Patch(loaded("tensorflow.python.ops.gen_dataset_ops"), "deserialize_iterator", _loading)
    functions = loaded("tensorflow.python.eager.polymorphic_function.concrete_function")
    yield Patch(functions.ConcreteFunction, "_call_flat", _calling)
    yield Patch(tf.GradientTape, "gradient", _counting_gradients)


def save() -> dict[str, Any] | None:
    """Return the state of the datasets and functions, or None if none has any."""
    if not eager.has_run():
        return sources.restored().saved
    restored, order, places = sources.restored(), sources.live(), []
    with tf.init_scope():
        for each in passes.unfinished():
            each.note_caches()
        entries = [each.describe() for each in order]
        origins = [id(each.entry) for each in order] + [*map(id, restored.unclaimed)]
        entries += restored.unclaimed if restored.places else []
        for place in restored.places:  # it has not been reached yet
            if all(id(each) in origins for each in place.entries):
                indices = [origins.index(id(each)) for each in place.entries]
                places.append({**place.saved, "sources": indices})
                for index, entry in zip(indices, place.entries):
                    entries[index] = entry
        # A pass that is alive comes before one that was left.
        for current in [*passes.unfinished(), *passes.unfinished(with_dropped=True)]:
            place = current.describe(order)
            if not any(_overlap(place, each) for each in places):
                places.append(place)
        state: dict[str, Any] = {
            "sources": entries,
            "passes": places,
            "functions": kernels.save()[0],
        }
        state["ops"] = dict(kernels.since().ops)
    return copy.deepcopy(state) if any(state.values()) else None


def _overlap(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    if one["sources"] or other["sources"]:
        return not set(one["sources"]).isdisjoint(other["sources"])
    return bool(one["shape"] == other["shape"])


def load(saved: dict[str, Any] | None) -> None:
    """Go back to what `save` returned."""
    kernels.load(saved["functions"] if saved else [], saved["ops"] if saved else {})
    load_datasets(saved)


def load_datasets(saved: dict[str, Any] | None) -> None:
    restored = sources.restored()
    entries = copy.deepcopy(saved["sources"]) if saved else []
    restored.saved, restored.unclaimed = saved, list(entries)
    restored.places = [Place(each, entries) for each in saved["passes"]] if saved else []
    for entry in entries:
        entry["in use"] = False
    for place in restored.places:
        for entry in place.entries:
            entry["in use"] = not place.has_ended and (
                place.position != 0 or not place.saved["keras"]
            )
    for source in sources.live():
        source.entry, source.is_older, source.passes = None, True, 0
        source.claim(only_in_use=False)
    _set_counts(restored)


def _set_counts(restored: sources.Restored) -> None:
    """Set the sources' counts, with regard to the iterators that the program has made already."""
    settled, waiting = set(), []
    for current in passes.unfinished():
        if place := next((each for each in restored.places if current.is_at(each)), None):
            current.adopt(place)
            settled.update(current.pipeline.sources)
        elif restored.saved and not current.has_read and current.not_loaded is None:
            waiting.append(current)
            current.stop()
    for source in sources.live():
        if source.entry and source not in settled:
            source.set(source.entry["count"])
    for current in waiting:
        current.begin_again()


def fast_forward(dataset: Any, batches: int | None) -> int:
    """Have the next pass read past the batches that the stopped run has had, and count those."""
    place = passes.place_in(pipeline := pipelines.of(dataset))
    if batches == 0 or (place is None and batches is None):
        return 0
    if place and place.position is None and batches is not None:  # a graph has read them
        place.position = pipeline.skipped + batches
    had = None if not place or place.position is None else place.position - pipeline.skipped
    if place is None or had is None or batches not in (None, had):
        raise UsageError(
            f"The restored snapshot does not say that {batches or 'any'} batches of this dataset "
            "have been read. Call restore() first, with the snapshot of the same checkpoint, and "
            "pass the number of batches that its pass has had.",
            code="snapshot-mismatch",
        )
    place.is_wanted = True
    return int(had)


@contextlib.contextmanager
def replaying(dataset: Any) -> Iterator[bool]:
    """Have Keras's passes begin where the restored ones did. Yield whether the dataset skips."""
    restored = sources.restored()
    if restored.saved:
        load_datasets(restored.saved)  # Keras may have looked at a first batch
    skipped = pipelines.of(dataset).skipped if isinstance(dataset, tf.data.Dataset) else 0
    restored.is_replaying = True
    try:
        yield any(each.position == skipped != each.saved["skipped"] for each in restored.places)
    finally:
        restored.is_replaying = False
