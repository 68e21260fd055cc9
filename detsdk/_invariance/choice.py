"""Choosing between invariant operations and tiles, which suit any model but not any padding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from detsdk._contracts import Library
from detsdk._invariance.rows import holds_floats
from detsdk._libraries import loaded_libraries
from detsdk._python import trees
from detsdk._python.object_graph import reachable
from detsdk._values.batching import Arguments, shape_of


def _packages(libraries: Iterable[Library]) -> set[str]:
    return {name for e in libraries for name in (e.module.partition(".")[0], *e.class_modules)}


def _is_from(packages: set[str], value: Any) -> bool:
    return any(str(each.__module__).partition(".")[0] in packages for each in type(value).__mro__)


def _is_array(library: Library, value: Any) -> bool:
    return hasattr(type(value), "dtype") and library.arrays.is_array(value)  # and wake no proxy


def suits_operations(objects: Sequence[Any], arguments: Arguments, *, has_seeds: bool) -> bool:
    """Whether all that the model is seen to compute with has invariant operations."""
    libraries = loaded_libraries()
    able = [each for each in libraries if each.has("invariance")]
    if not able:
        return False
    if not all(each.invariance.is_available() for each in able):
        return has_seeds  # which tiles cannot take, so the operations say what they need
    names = {each.name for each in able}
    covered = [each for each in libraries if each in able or each.model.runs_on() in names]
    others = [each for each in libraries if each not in covered]
    given = trees.leaves(arguments, lambda each: not trees.parts_of(each))
    seen = [*objects, *given]

    foreign = _packages(e for e in others if e.inference_methods or e.has("model"))
    if any(_is_from(foreign, each) for each in seen):
        return False
    own = _packages(covered)
    if _has_own_matrix(objects, [each for each in objects if _is_from(own, each)], others):
        return False
    return has_seeds or any(
        each.invariance.is_model(value) or _is_array(each, value) for each in able for value in seen
    )


def _has_own_matrix(objects: Sequence[Any], owners: Sequence[Any], others: list[Library]) -> bool:
    """Whether the program has another library's weights. A tokenizer's tables do not count."""
    matrices = {
        id(value)
        for value in objects
        if any(_is_array(each, value) for each in others)
        if sum(size > 1 for size in shape_of(value)) > 1 and holds_floats(value)
    }
    return bool(matrices and matrices - set(map(id, reachable(owners))))
