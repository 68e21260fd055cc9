"""Choosing between invariant operations and tiles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from detsdk._invariance.rows import holds_floats
from detsdk._libraries import loaded_libraries
from detsdk._python import trees
from detsdk._values.batching import Arguments


def suits_operations(objects: Sequence[Any], arguments: Arguments) -> bool:
    """Whether all that the model is seen to compute with has invariant operations."""
    libraries = loaded_libraries()
    covered = [each for each in libraries if each.has("invariance")]
    others = [each for each in libraries if each not in covered]
    foreign = {
        name
        for each in others
        if each.inference_methods or (each.has("model") and not each.always_used)
        for name in (each.module.partition(".")[0], *each.class_modules)
    }

    def is_foreign(value: Any) -> bool:
        return any(str(e.__module__).partition(".")[0] in foreign for e in type(value).__mro__)

    def is_model(value: Any) -> bool:
        return any(each.invariance.is_model(value) for each in covered)

    def is_array(value: Any) -> bool:
        return any(each.arrays.is_array(value) for each in covered)

    def is_foreign_matrix(value: Any) -> bool:
        is_theirs = any(each.arrays.is_array(value) for each in others)
        return is_theirs and len(value.shape) > 1 and holds_floats(value)

    if not covered or any(map(is_foreign, objects)):
        return False
    if any(map(is_model, objects)):
        return True
    return bool(trees.leaves(arguments, is_array)) and not any(map(is_foreign_matrix, objects))
