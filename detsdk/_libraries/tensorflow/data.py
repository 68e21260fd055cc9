"""New noise in each epoch of a `tf.data` pipeline.

A random op with a seed restarts with each iterator, and under the lock every op has a seed. So a
function that draws is traced again with stateless ops, keyed by a number for each element.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import random
import warnings
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from detsdk._libraries.tensorflow import eager, pipelines, retracing, seeds, sources, stateless
from detsdk._libraries.tensorflow.retracing import call_with_seed, now, setting
from detsdk._python.modules import LazyModule, loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around
from detsdk._random import lock_state, scopes
from detsdk._system import ranks
from detsdk.errors import Message

tf = LazyModule("tensorflow")
#: The methods that call one function with each element, and the name of that argument.
_BY_ELEMENT = dict.fromkeys(("map", "flat_map", "interleave"), "map_func") | {"filter": "predicate"}
_OTHERS = ("scan", "take_while", "group_by_window")
_STAYS_STATEFUL = Message(
    "A random op in a tf.data function has no stateless form here, and gives the same numbers in "
    "every epoch. Draw from a tf.random.Generator there, or use a tf.random.stateless_ op.",
    code="stateful-dataset-op",
)


def _unconverted(function: Function) -> Any:
    return tf.autograph.experimental.do_not_convert(function)


def _new_seed(kind: str = "random") -> int:
    if (seed := sources.restored_seed(kind)) is not None:
        return seed
    key = scopes.next_key("dataset", scopes.site("tensorflow.python"))
    return sources.Drawn(key.seed32("tensorflow") if key else random.SystemRandom().getrandbits(31))


def _with_zipped_seeds(dataset: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    """Return the dataset with a seed beside each element, so prefetching can disturb no state."""
    datasets = tf.data.Dataset
    function, *rest = args or (kwargs.pop(_BY_ELEMENT[method]),)

    def keyed(element: Any, seed: Any) -> Any:
        return call_with_seed(seed, function, *(element if type(element) is tuple else [element]))

    if now.element_seed is None:
        element_seeds = datasets.random(_new_seed(), rerandomize_each_iteration=True)
    else:  # inside another dataset's function, whose element decides
        element_seeds = datasets.random()
    pairs = datasets.zip((dataset, element_seeds))
    rebuilt = getattr(pairs, method)(_unconverted(keyed), *rest, **kwargs)
    return rebuilt.map(_unconverted(lambda element, _: element)) if method == "filter" else rebuilt


def _with_counted_seeds(dataset: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    """Return the dataset seeded by a count of calls, which an epoch left early moves unevenly."""
    source = sources.Counted(_new_seed("calls"))
    count = source.variable

    def keyed(value: Any) -> Any:
        if not callable(value):
            return value
        return _unconverted(lambda *parts: call_with_seed(count.assign_add(1) + 0, value, *parts))

    built = getattr(dataset, method)(*map(keyed, args), **{k: keyed(v) for k, v in kwargs.items()})
    vars(pipelines.bare(built))[sources.ATTRIBUTE] = source
    return built


def _has_cluster() -> bool:
    is_connected = eager.context()._collective_ops_server_def is not None
    return is_connected or "TF_CONFIG" in os.environ or ranks.has_peers()


def _way_to_rebuild(method: str) -> Function | None:
    # Sharding by file refuses a pipeline with a second source.
    if method in _BY_ELEMENT and (now.element_seed is not None or not _has_cluster()):
        return _with_zipped_seeds
    can_count = tf.compat.v1.executing_eagerly_outside_functions()
    return _with_counted_seeds if can_count else None


@contextlib.contextmanager
def _without_seed_warning() -> Iterator[None]:
    """Silence TensorFlow's warning, inside a graph, of the very fault that this module fixes."""
    if tf.executing_eagerly() or seeds.is_programs_own():
        yield
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Seed .* from outer graph might be getting used")
        yield


@around
def _renewing(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    if now.is_building:
        return original(self, *args, **kwargs)
    with setting(element_seed=None), _without_seed_warning():
        plain = original(self, *args, **kwargs)
    if not stateless.draws(plain) or seeds.is_programs_own():
        return plain
    if scopes.site("tensorflow.python").module.endswith("engine.data_adapter"):
        return plain  # Keras 2 shuffles all the epochs of a fit in one iterator
    if (rebuild := _way_to_rebuild(method := original.__name__)) is None:
        lock_state.warn_or_raise(_STAYS_STATEFUL)
        return plain
    if now.element_seed is None:
        now.asked = now.replaced = 0
    asked, replaced = now.asked, now.replaced
    with setting(is_building=True), retracing.with_stateless_ops(), _without_seed_warning():
        rebuilt = rebuild(self, method, *args, **kwargs)
    if now.asked - asked > now.replaced - replaced:
        lock_state.warn_or_raise(_STAYS_STATEFUL)
    return rebuilt if now.replaced > replaced else plain


@around
def _rerandomizing(
    original: Function,
    self: Any,
    seed: Any = None,
    rerandomize_each_iteration: Any = None,
    name: Any = None,
) -> None:
    """Have an unseeded `Dataset.random`, and so `sample_from_datasets`, differ in each epoch."""
    is_ours = seed is None or isinstance(seed, sources.Drawn)  # or restored
    is_unseeded = is_ours and now.element_seed is None and not seeds.is_programs_own()
    if is_unseeded and rerandomize_each_iteration is None:
        seed, rerandomize_each_iteration = _new_seed() if seed is None else seed, True
    original(self, seed, rerandomize_each_iteration, name)


def patch_datasets() -> Iterator[Patch]:
    module = loaded("tensorflow.python.data.ops.dataset_ops")
    with retracing.with_stateless_ops():  # fail now, and not in the program's pipeline
        _has_cluster()
    for name in *_BY_ELEMENT, *_OTHERS:
        yield Patch(module.DatasetV2, name, _renewing)
    yield Patch(module.DatasetV1, "map", _renewing)  # its other methods call those above
    source = import_module("tensorflow.python.data.ops.random_op")._RandomDataset
    if list(inspect.signature(source).parameters) != ["seed", "rerandomize_each_iteration", "name"]:
        raise TypeError("Dataset.random has other arguments in this TensorFlow")
    yield Patch(source, "__init__", _rerandomizing)
    for image in {id(each): each for each in (tf.image, tf.compat.v2.image)}.values():
        yield Patch(image, "sample_distorted_bounding_box", retracing.seeding_boxes)
