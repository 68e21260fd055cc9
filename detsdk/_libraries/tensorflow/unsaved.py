"""The random state inside TensorFlow that a snapshot cannot hold."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from detsdk._libraries.tensorflow import (
    caches,
    eager,
    kernels,
    passes,
    pipelines,
    resuming,
    seeded_ops,
    sources,
    stateless,
)
from detsdk._python.modules import LazyModule
from detsdk._python.objects import instance_dict, instances_of
from detsdk._random import cycles, lock_state

tf = LazyModule("tensorflow")
_RANDOM_DATASETS = ("Shuffle", "Random")


def _has_unwatched_state() -> bool:
    """Whether a live graph or dataset draws that the patches have not seen."""
    is_watching = resuming.NAME in lock_state.patches
    for holder in instances_of(tf.Graph, tf.data.Dataset):
        if isinstance(holder, tf.Graph):
            if is_watching and holder.building_function:
                continue
            if any(stateless.is_drawing(each.type) for each in holder.get_operations()):
                return True
        elif any(word in type(holder).__name__ for word in _RANDOM_DATASETS):
            is_traced = is_watching and holder._graph.building_function
            if not is_traced and sources.ATTRIBUTE not in vars(holder):
                return True
    return False


def _kernel_reasons() -> Iterator[str]:
    if _has_unwatched_state():
        yield (
            "a tf.Graph, or a dataset that detsdk cannot follow, counts its draws inside "
            "TensorFlow; make it anew in each epoch"
        )
    if names := seeded_ops.unsaved():
        yield (
            f"with a seed, the op {', '.join(names)} counts its calls inside TensorFlow; leave the "
            "seed out"
        )
    if names := kernels.save()[1]:
        yield (
            f"the tf.random ops in the tf.function {', '.join(names)} count inside TensorFlow, by "
            "more than its calls tell; draw from a tf.random.Generator there"
        )


def _kept_reasons() -> Iterator[str]:
    """Yield why elements that this process keeps cannot be made again in another."""
    if (passes.live or passes.lengths) and cycles.any_over(
        lambda each: resuming.PASS in (instance_dict(each) or ()), passes.lengths
    ):
        yield cycles.REASON
    if caches.drawn:
        yield (
            "a dataset's cache() was filled while a generator that its functions can use was drawn "
            "from, so a new process may fill it otherwise; draw after cache(), or give it a file"
        )
    for current in passes.unfinished():
        current.note_caches()
    if any(each.may_be_cached and not each.is_cached for each in sources.live()):
        yield (
            "it is not known whether a shuffle() before take() has filled a dataset's cache(); "
            "call take() before cache()"
        )


def _hides_sources(iterator: Any) -> bool:
    """Whether an iterator reads a copy of a dataset that was made inside TensorFlow."""
    if not isinstance(iterator, tf.data.Iterator):
        return True
    dataset = vars(iterator).get("_dataset")
    return dataset is not None and "_RemoteDataset" in pipelines.of(dataset).kinds


def _iterator_reason() -> str | None:
    for current in passes.unfinished():
        is_needed = current.has_ended is None or current.pipeline.is_stateful
        if current.maker.endswith("engine.data_adapter"):
            if current.pipeline.draws and not current.has_ended:
                return (
                    "Keras 2's fit() is in the middle of a pass over its data; give it a dataset "
                    "that ends with each epoch, and take the snapshot in on_epoch_end"
                )
        elif current.position is None and not current.is_by_keras and is_needed:
            return (
                "a loop in a tf.function reads a dataset's iterator, so its place is not "
                "known; save it with tf.train.Checkpoint, or repeat() the dataset"
            )
    several = import_module("tensorflow.python.data.ops.multi_device_iterator_ops")
    if sources.live() and any(
        map(_hides_sources, instances_of(several.OwnedMultiDeviceIterator, tf.data.Iterator))
    ):
        return (
            "a distributed dataset's iterator is alive, and its place is not known; take the "
            "snapshot once the loop over the dataset is over"
        )
    return None


def find() -> dict[str, str]:
    """Return the state in TensorFlow that a snapshot leaves out, with the reason.

    Both snapshot() and restore() ask this first, so it also collects what the program has dropped.
    """

    def reasons() -> list[str]:
        with tf.init_scope():
            return [*_kernel_reasons(), *_kept_reasons(), *filter(None, [_iterator_reason()])]

    if not (eager.has_run() and (sources.live() or passes.live or reasons())):
        return {}
    gc.collect()  # graphs and datasets are cyclic, so finished ones linger
    return {"tensorflow kernels": ". Also, ".join(found)} if (found := reasons()) else {}
