"""Whether the program holds anything whose random state lives inside TensorFlow's kernels."""

from __future__ import annotations

import gc
from typing import Any

from detsdk._libraries.tensorflow.stateless import is_drawing
from detsdk._python.modules import LazyModule
from detsdk._python.objects import instances_of

tf = LazyModule("tensorflow")
_RANDOM_DATASETS = ("Shuffle", "Random")


def hold_random_state() -> bool:
    """Whether a live graph has a stateful random op, or a live dataset shuffles."""
    if not _any_draws():
        return False
    gc.collect()  # graphs are cyclic, so finished ones linger
    return _any_draws()


def _any_draws() -> bool:
    return any(map(_draws, instances_of(tf.Graph, tf.data.Dataset)))


def _draws(holder: Any) -> bool:
    if isinstance(holder, tf.Graph):
        return any(is_drawing(operation.type) for operation in holder.get_operations())
    return any(word in type(holder).__name__ for word in _RANDOM_DATASETS)
