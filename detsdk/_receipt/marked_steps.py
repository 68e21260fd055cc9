"""Turning the values of `detsdk.step()` into a step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from detsdk._contracts.arrays import Array
from detsdk._contracts.steps import Part, Step
from detsdk._receipt import digests
from detsdk._values.flatten import Leaf, flatten

_PARTS: dict[str, Part] = {
    "data": "data",
    "batch": "data",
    "loss": "loss",
    "gradients": "gradients",
    "grads": "gradients",
    "buffers": "buffers",
}
_RATE = "learning_rate"


def step_of(values: Mapping[str, object]) -> Step:
    """The step that these values describe."""
    grouped: dict[Part, dict[str, object]] = {}
    for name, value in values.items():
        if name != _RATE or len(values) == 1:
            grouped.setdefault(_PARTS.get(name, "weights"), {})[name] = value
    numbers = {name: _number(values.get(name)) for name in ("loss", _RATE)}
    numbers["gradient_norm"] = _norm(grouped.get("gradients"))
    return Step(
        {part: digests.of_arrays(own) for part, own in grouped.items()},
        {name: number for name, number in numbers.items() if number is not None},
        weights=[each for own in grouped.values() for each in own.values()],
    )


def _floats(leaf: Leaf) -> list[Any]:
    if not isinstance(leaf, Array):
        return []
    if leaf.decode:
        return [leaf.decode(leaf.data)]
    return [leaf.data] if leaf.data.dtype.kind == "f" else []


def _number(value: object) -> float | None:
    """The value, if it is one real number."""
    if isinstance(value, (int, float)):
        return float(value)
    arrays = [each for leaf in flatten(value).values() for each in _floats(leaf)]
    return float(arrays[0].item()) if len(arrays) == 1 and arrays[0].size == 1 else None


def _norm(value: object) -> float | None:
    """The Euclidean norm of all the floats in a value."""
    import numpy as np

    arrays = [np.ravel(each) for leaf in flatten(value).values() for each in _floats(leaf)]
    with np.errstate(all="ignore"):
        squares = [np.einsum("i,i", each, each, dtype="f8", casting="unsafe") for each in arrays]
    return float(sum(squares) ** 0.5) if squares else None
