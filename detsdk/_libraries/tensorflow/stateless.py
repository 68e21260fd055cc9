"""TensorFlow's stateful random ops, and the stateless op that does the same as each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from detsdk._python.modules import loaded

_FUNCTION_ATTRIBUTES = ("_map_func", "_predicate", "_scan_func", "_key_func", "_reduce_func")
_DRAWING = (
    *("Random", "TruncatedNormal", "ParameterizedTruncatedNormal", "Multinomial"),
    *("SampleDistortedBoundingBox", "ShuffleDataset", "ShuffleAndRepeatDataset", "Fractional"),
)


def draws(dataset: Any) -> bool:
    """Whether its function, or one that this calls, has a stateful random op."""
    dataset = getattr(dataset, "_dataset", dataset)  # a version 1 wrapper
    kinds: set[str] = set()
    for wrapper in filter(None, (getattr(dataset, name, None) for name in _FUNCTION_ATTRIBUTES)):
        graph = wrapper.function.graph
        kinds.update(op.type for op in graph.get_operations())
        for function in graph._functions.values():
            kinds.update(node.op for node in function.cached_definition.node_def)
    return any(map(is_drawing, kinds))


def is_drawing(kind: str) -> bool:
    """Whether ops of this type are stateful random ones."""
    return kind.startswith(_DRAWING) or "CandidateSampler" in kind


def _random() -> Any:
    return loaded("tensorflow").random


def _per_parameter(shape: Any, parameter: Any) -> Any:
    """The stateful op draws `shape` for each value of its parameter; the stateless one, in all."""
    tf = loaded("tensorflow")
    return tf.concat([tf.cast(shape, "int64"), tf.shape(parameter, "int64")], 0)


def _poisson(seed: Any, shape: Any, rate: Any, dtype: Any) -> Any:
    return _random().stateless_poisson(_per_parameter(shape, rate), seed, rate, dtype)


#: By function of gen_random_ops. Each takes a seed, then that function's arguments.
REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "random_standard_normal": lambda seed, shape, dtype: _random().stateless_normal(
        shape, seed, dtype=dtype
    ),
    "truncated_normal": lambda seed, shape, dtype: _random().stateless_truncated_normal(
        shape, seed, dtype=dtype
    ),
    "random_uniform": lambda seed, shape, dtype: _random().stateless_uniform(
        shape, seed, dtype=dtype
    ),
    "random_uniform_int": lambda seed, shape, low, high: _random().stateless_uniform(
        shape, seed, low, high, dtype=low.dtype
    ),
    "random_shuffle": lambda seed, value: _random().experimental.stateless_shuffle(value, seed),
    "multinomial": lambda seed, logits, count, output_dtype: _random().stateless_categorical(
        logits, count, seed, output_dtype
    ),
    "random_gamma": lambda seed, shape, alpha: _random().stateless_gamma(
        _per_parameter(shape, alpha), seed, alpha, dtype=alpha.dtype
    ),
    "random_poisson_v2": _poisson,
}
