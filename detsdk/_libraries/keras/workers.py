"""Under `worker_invariant`, streams for each batch of a `PyDataset`, whoever loads it."""

from __future__ import annotations

import itertools
import os
import queue
import weakref
from importlib import import_module
from typing import Any

from detsdk._contracts.controls import AbsentError
from detsdk._libraries.keras import fit
from detsdk._libraries.python import pools, task_checks, task_streams
from detsdk._libraries.python.invariant_tasks import InvariantTasks
from detsdk._python.modules import is_loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, after, around
from detsdk._random import scopes
from detsdk._random.keys import Key

NAME = "keras.workers"
_CUT_SHORT = (
    "Keras's workers begin a PyDataset again in each epoch, and without workers it goes on",
    "Leave out steps_per_epoch and validation_steps",
)


class _Batches(InvariantTasks):
    """Stands in for a `PyDataset` inside Keras, and loads each batch as a task."""

    def __init__(self, dataset: Any, adapter: Any, key: Key) -> None:
        super().__init__(str(key))
        self._dataset, self._epoch = dataset, 0
        self._adapter: Any = weakref.ref(adapter)
        self._load = task_checks.checked_throughout(dataset.__getitem__, None)
        self._keep_threads()
        if (training := fit.training_adapter()) is not None:  # validation follows the training
            self._adapter = weakref.ref(training)
        vars(adapter)[fit.SERIES] = self._series

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_adapter": None}

    def on_epoch_begin(self) -> None:
        if (adapter := self._adapter()) is not None:
            role = "training" if getattr(adapter, "py_dataset", None) is self else "other"
            self._series = Key.of(vars(adapter).setdefault(fit.SERIES, self._series), role).series
        self._epoch = fit.running_epoch()
        self._dataset.on_epoch_begin()

    def __getitem__(self, index: int) -> Any:
        # An endless one has no index twice, and its workers load ahead into the next epoch.
        number = self._epoch * (self._dataset.num_batches or 0) + index
        if os.getpid() != self._pid:
            return self.run(number, self._load, [index], {})
        with task_streams.apart(Key(self._series, number), in_block=True):
            return scopes.run_in(None, self._load, [index], {})


@around
def _adapting(original: Function, self: Any, x: Any, *args: Any, **kwargs: Any) -> None:
    pools.note_count("workers", x.workers)
    pools.note_count("use_multiprocessing", bool(x.use_multiprocessing))
    if pools.is_invariant() and (key := scopes.next_key("batches", scopes.Caller("", ""))):
        x = _Batches(x, self, key)
    original(self, x, *args, **kwargs)


@after
def _starting_afresh(iterator: Any) -> None:
    """Drop what the workers have loaded ahead while Keras looked at a first batch."""
    adapter = iterator.data_adapter
    if not isinstance(getattr(adapter, "py_dataset", None), _Batches) or not adapter.enqueuer:
        return
    adapter.enqueuer.ready_queue = queue.Queue()
    if adapter.num_batches is None:
        shard, shards = (
            getattr(adapter, "_data_shard_id", 0),
            getattr(adapter, "_num_data_shards", 1),
        )
        adapter.enqueuer.indices = itertools.count(shard, shards)
    elif iterator.steps_per_epoch not in (None, adapter.num_batches):
        task_checks.report(_CUT_SHORT)


def patch() -> list[Patch]:
    if not is_loaded("keras.src.trainers"):
        raise AbsentError("Keras 2 has no PyDataset")
    adapter = import_module("keras.src.trainers.data_adapters.py_dataset_adapter").PyDatasetAdapter
    iterator = import_module("keras.src.trainers.epoch_iterator").EpochIterator
    if not hasattr(iterator, "reset"):
        raise AbsentError("this Keras tells a PyDataset nothing of its epochs")
    return [Patch(adapter, "__init__", _adapting), Patch(iterator, "reset", _starting_afresh)]
