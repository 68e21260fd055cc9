"""TensorFlow's stateful random ops, and the stateless op that does the same as each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from detsdk._python.modules import LazyModule

tf = LazyModule("tensorflow")
_FUNCTION_ATTRIBUTES = ("_map_func", "_predicate", "_scan_func", "_key_func", "_reduce_func")
_DRAWING = (
    *("Random", "TruncatedNormal", "ParameterizedTruncatedNormal", "Multinomial"),
    *("SampleDistortedBoundingBox", "ShuffleDataset", "ShuffleAndRepeatDataset", "Fractional"),
)


def draws(dataset: Any) -> bool:
    """Whether its function, or one that this calls, has a stateful random op."""
    dataset = getattr(dataset, "_dataset", dataset)  # a version 1 wrapper
    wrappers = filter(None, (getattr(dataset, name, None) for name in _FUNCTION_ATTRIBUTES))
    return any(is_drawing(kind) for each in wrappers for kind in kinds_in(each.function.graph))


def kinds_in(graph: Any) -> set[str]:
    """Return the types of the ops in a graph and in the functions that it calls."""
    kinds = {op.type for op in graph.get_operations()}
    for function in graph._functions.values():
        kinds.update(node.op for node in function.cached_definition.node_def)
    return kinds


def is_drawing(kind: str) -> bool:
    """Whether ops of this type are stateful random ones."""
    return kind.startswith(_DRAWING) or "CandidateSampler" in kind


def _per_parameter(shape: Any, parameter: Any) -> Any:
    """Return the stateless op's shape. The stateful op draws `shape` for each parameter."""
    return tf.concat([tf.cast(shape, "int64"), tf.shape(parameter, "int64")], 0)


def _gamma(seed: Any, shape: Any, alpha: Any) -> Any:
    return tf.random.stateless_gamma(_per_parameter(shape, alpha), seed, alpha, dtype=alpha.dtype)


def _poisson(seed: Any, shape: Any, rate: Any, dtype: Any) -> Any:
    return tf.random.stateless_poisson(_per_parameter(shape, rate), seed, rate, dtype)


def _plain(name: str) -> Callable[..., Any]:
    return lambda seed, shape, dtype: getattr(tf.random, name)(shape, seed, dtype=dtype)


#: By function of gen_random_ops. Each takes a seed, then that function's arguments.
REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "random_standard_normal": _plain("stateless_normal"),
    "truncated_normal": _plain("stateless_truncated_normal"),
    "random_uniform": _plain("stateless_uniform"),
    "random_uniform_int": lambda seed, shape, low, high: tf.random.stateless_uniform(
        shape, seed, low, high, dtype=low.dtype
    ),
    "random_shuffle": lambda seed, value: tf.random.experimental.stateless_shuffle(value, seed),
    "multinomial": lambda seed, logits, count, output_dtype: tf.random.stateless_categorical(
        logits, count, seed, output_dtype
    ),
    "random_gamma": _gamma,
    "random_poisson_v2": _poisson,
}
