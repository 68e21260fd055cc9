"""The shuffles and random streams of `tf.data`, and how far each has come.

Each takes the seeds of an iterator from a generator inside TensorFlow, whose state is one count.
Python has no way to it. So the dataset is given the generator of a tiny second one, and the count
is read from the checkpoint of that one's iterator, and set by loading another.
"""

from __future__ import annotations

import collections
import functools
import itertools
import weakref
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from detsdk._python import thread_basics
from detsdk._python.modules import LazyModule, loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around
from detsdk._random import scopes

tf = LazyModule("tensorflow")
#: The attribute under which a dataset holds its source.
ATTRIBUTE = "_detsdk_source"
_COUNT = b"epoch_num_random_samples"
_SCALAR = {"output_types": ["int64"], "output_shapes": [[]]}
_live: weakref.WeakValueDictionary[int, Source] = weakref.WeakValueDictionary()
_numbers = itertools.count()
_made: collections.Counter[str] = collections.Counter()


class Restored:
    """What restore() has brought for the datasets, and the program has not used up."""

    def __init__(self) -> None:
        self.saved: dict[str, Any] | None = None
        #: The entries that no source has been found for.
        self.unclaimed: list[dict[str, Any]] = []
        #: The interrupted passes that have not been taken up to where they stood.
        self.places: list[Any] = []
        #: Whether Keras's fit() is skipping the batches that it has had.
        self.is_replaying = False
        #: A pass that the program may have been skipping through, taking it for the one before.
        self.in_doubt: Any = None


def restored() -> Restored:
    """Return that of the present lock. The next restore() or lock() drops it."""
    if (process := scopes.root()) is None:
        return Restored()
    found: Restored = process.waiting.setdefault(ATTRIBUTE, {"": Restored()})[""]
    return found


class Drawn(int):
    """A seed that the lock chose."""


def _site() -> str:
    return " ".join(scopes.site("tensorflow.python"))


class History:
    """What is remembered of the passes over a dataset."""

    #: When one last began, and last came to its end.
    begun_at = ended_at = 0
    #: The last one that the program has left early.
    dropped: Any = None


class Source(History):
    """What a dataset's random numbers follow: seeds, and a count. This kind never counts."""

    def __init__(self, kind: str, seeds: list[int], *, is_drawn: bool) -> None:
        self.kind, self.seeds, self.is_drawn, self.site = kind, seeds, is_drawn, _site()
        #: Its entry in the snapshot that was restored last.
        self.entry: dict[str, Any] | None = None
        #: Whether it is older than that restore(), and how often it has been read to the end since.
        self.is_older, self.passes = False, 0
        #: Below a cache: its count before the pass that last moved it, and whether that filled it.
        self.moved_from: int | None = None
        self.is_cached = False
        #: Whether its first pass may have filled the cache, which only the next one will show.
        self.may_be_cached = False
        self.process = scopes.root()
        _made[self.site] += 1
        _live[next(_numbers)] = self

    def get(self) -> int:
        return 0

    def set(self, count: int) -> None:
        """Make `get` return this."""

    def describe(self) -> dict[str, Any]:
        """Return its entry in a snapshot. A new process has to fill a cache again."""
        count = self.moved_from if self.is_cached else self.get()
        identity = {"kind": self.kind, "seeds": self.seeds, "site": self.site}
        is_kept = _made[self.site] == sum(each.site == self.site for each in _live.values())
        marks = {"drawn": self.is_drawn, "cached": self.is_cached, "kept": is_kept}
        return {**identity, **marks, "count": count}

    def was_missed(self) -> bool:
        """Whether it stands for an entry that it did not claim, and is not made for each epoch."""
        return self.entry is None and any(
            (entry["kind"], entry["site"]) == (self.kind, self.site)
            and (self.is_older or (self.passes > 0 and entry["kept"]))
            for entry in restored().unclaimed
        )

    def claim(self, *, only_in_use: bool) -> None:
        """Take the first unclaimed entry with its seeds."""
        unclaimed = restored().unclaimed
        for index, entry in enumerate(unclaimed):
            is_same = (entry["kind"], entry["seeds"]) == (self.kind, self.seeds)
            if is_same and (entry.get("in use") or not only_in_use):
                self.entry = unclaimed.pop(index)
                self.is_cached, self.moved_from = entry["cached"], entry["count"]
                if only_in_use:
                    self.set(entry["count"])
                return


class Counted(Source):
    """The variable that counts the calls of a function, where seeds cannot be zipped."""

    def __init__(self, seed: int) -> None:
        super().__init__("calls", [seed], is_drawn=True)
        # Not tf.Variable, which a strategy would mirror.
        variable = loaded("tensorflow.python.ops.resource_variable_ops").ResourceVariable
        with tf.init_scope():
            self.variable = variable(seed << 30, trainable=False, dtype="int64")
        self.claim(only_in_use=True)

    def get(self) -> int:
        return int(self.variable.numpy())

    def set(self, count: int) -> None:
        self.variable.assign(count)


def _proto(module: str) -> Any:
    return import_module(f"tensorflow.core.framework.{module}_pb2")


class Reshuffling(Source):
    """A generator of seeds inside TensorFlow."""

    def __init__(self, kind: str, seeds: list[int], *, is_drawn: bool) -> None:
        ops = tf.raw_ops
        self._owner = ops.RandomDatasetV2(
            seed=seeds[0],
            seed2=seeds[1],
            seed_generator=ops.DummySeedGenerator(),
            rerandomize_each_iteration=True,
            **_SCALAR,
        )
        serialized = ops.DatasetToGraphV2(input_dataset=self._owner).numpy()
        constants = (
            node.attr["value"].tensor
            for node in _proto("graph").GraphDef.FromString(serialized).node
        )
        [handle] = (each for each in constants if each.resource_handle_val)
        self.handle = tf.io.parse_tensor(handle.SerializeToString(), tf.resource)
        self._iterator: Any = None
        super().__init__(kind, seeds, is_drawn=is_drawn)

    def _state(self) -> tuple[Any, int, list[Any]]:
        """Return the iterator's state, the count's place in it, and its values."""
        ops = tf.raw_ops
        if self._iterator is None:
            options = _proto("dataset_options").Options()
            options.optimization_options.apply_default_optimizations = False  # no prefetching
            options.autotune_options.enabled = False
            dataset = ops.OptionsDataset(
                input_dataset=self._owner, serialized_options=options.SerializeToString(), **_SCALAR
            )
            self._iterator = ops.AnonymousIteratorV3(**_SCALAR)
            ops.MakeIterator(dataset=dataset, iterator=self._iterator)
            self.set(self.get() - 2)  # the two seeds that this iterator has taken
        variant = ops.SerializeIterator(resource_handle=self._iterator)
        content = _proto("tensor").TensorProto.FromString(tf.io.serialize_tensor(variant).numpy())
        # Its one element follows its length, whose last byte is the first below 128.
        start = next(at for at, byte in enumerate(content.tensor_content) if byte < 128) + 1
        state = _proto("tensor").VariantTensorDataProto.FromString(content.tensor_content[start:])
        keys = state.metadata.split(b"@@")[1:]
        values = ops.UncompressElement(
            compressed=tf.io.parse_tensor(state.tensors[0].SerializeToString(), tf.variant),
            output_types=["int64"] * len(keys),
            output_shapes=[[]] * len(keys),
        )
        [index] = (at for at, key in enumerate(keys) if key.endswith(_COUNT))
        return state, index, list(values)

    def get(self) -> int:
        _, index, values = self._state()
        return int(values[index])

    def set(self, count: int) -> None:
        state, index, values = self._state()
        values[index] = count
        del state.tensors[:]
        state.tensors.extend(tf.make_tensor_proto(int(each), tf.int64) for each in values)
        tensor = _proto("tensor").TensorProto(
            dtype=tf.variant.as_datatype_enum, variant_val=[state]
        )
        tensor.tensor_shape.dim.add(size=1)
        serialized = tf.io.parse_tensor(tensor.SerializeToString(), tf.variant)
        tf.raw_ops.DeserializeIterator(resource_handle=self._iterator, serialized=serialized)


def live() -> list[Source]:
    """Return those of the datasets that exist: first the present lock's, as they were made."""
    return sorted(_live.values(), key=lambda each: each.process is not scopes.root())


def restored_seed(kind: str) -> Drawn | None:
    """Return the seed of a dataset that was in use at the snapshot, and is being made again."""
    site = _site() if (unclaimed := restored().unclaimed) else None
    for entry in unclaimed:
        if (
            entry.get("in use")
            and entry["drawn"]
            and (entry["kind"], entry["site"]) == (kind, site)
        ):
            return Drawn(entry["seeds"][-1])
    return None


@functools.cache
def _can_count() -> bool:
    """Whether this TensorFlow keeps its counts as expected. If not, a snapshot says so."""
    try:
        trial = Reshuffling("trial", [1, 2], is_drawn=False)
        start = trial.get()
        trial.set(6)
        return (start, trial.get()) == (0, 6)
    except Exception:  # noqa: BLE001  # the program's dataset must still be made
        return False
    finally:
        _made[_site()] -= 1


class _Making(thread_basics.local):
    #: While a dataset is made: its kind, and whether the lock chose its seed.
    request: tuple[str, bool] | None = None
    source: Source | None = None


_making = _Making()


def _noting(kind: str, at: int) -> Any:
    """Return a wrap for a constructor that has the seed as its argument number `at`."""

    def noting(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        if not tf.executing_eagerly() or scopes.root() is None or not _can_count():
            return original(self, *args, **kwargs)  # type: ignore[no-any-return]
        if len(args) > at:
            seed = restored_seed(kind) if args[at] is None else args[at]
            args = (*args[:at], seed, *args[at + 1 :])
        else:
            seed = kwargs["seed"] = (
                restored_seed(kind) if kwargs.get("seed") is None else kwargs["seed"]
            )
        is_drawn = seed is None or isinstance(seed, Drawn)
        _making.request, _making.source = (kind, is_drawn), None
        try:
            original(self, *args, **kwargs)
            seeds = [int(self._seed), int(self._seed2)]
            source = _making.source or Source(kind, seeds, is_drawn=is_drawn)
        finally:
            _making.request = _making.source = None
        source.claim(only_in_use=True)
        vars(self)[ATTRIBUTE] = source
        return None

    return around(noting)


@around
def _sharing(original: Function, *args: Any, **kwargs: Any) -> Any:
    renews = kwargs.get("reshuffle_each_iteration", kwargs.get("rerandomize_each_iteration"))
    if _making.request and renews is not False:
        kind, is_drawn = _making.request
        seeds = [int(kwargs["seed"]), int(kwargs["seed2"])]
        source = _making.source = Reshuffling(kind, seeds, is_drawn=is_drawn)
        kwargs["seed_generator"] = source.handle
    return original(*args, **kwargs)


def patch() -> Iterator[Patch]:
    data, ops = "tensorflow.python.data.ops", "tensorflow.python.ops"
    shuffle = import_module(f"{data}.shuffle_op")._ShuffleDataset
    yield Patch(shuffle, "__init__", _noting("shuffle", 2))
    yield Patch(import_module(f"{data}.random_op")._RandomDataset, "__init__", _noting("random", 0))
    yield Patch(loaded(f"{ops}.gen_dataset_ops"), "shuffle_dataset_v3", _sharing)
    yield Patch(loaded(f"{ops}.gen_experimental_dataset_ops"), "random_dataset_v2", _sharing)
