"""Turning the values of `detsdk.step()` into a step."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from detsdk._contracts.arrays import Array
from detsdk._contracts.steps import Digests, Part, Step
from detsdk._libraries import loaded_libraries
from detsdk._receipt import digests
from detsdk._receipt.tables import MOST_FIELDS
from detsdk._values.flatten import Leaf, flatten

_PARTS: dict[str, Part] = {
    **dict.fromkeys(("data", "batch", "inputs", "labels", "targets"), "data"),
    "random": "random",
    "loss": "loss",
    **dict.fromkeys(("gradients", "gradient", "grads", "grad"), "gradients"),
    "buffers": "buffers",
}
_RATES = ("learning_rate", "lr")


def step_of(values: Mapping[str, object]) -> Step:
    """The step that these values describe."""
    rate = next((name for name in _RATES if _number(values.get(name), name) is not None), None)
    grouped: dict[Part, dict[str, object]] = {}
    for name, value in values.items():
        if (state := _state_of(value, name)) is not None:
            grouped.setdefault("random", {})[name] = state
        elif name != rate or len(values) == 1:
            grouped.setdefault(_PARTS.get(name, "weights"), {})[name] = value
    parts = {part: _digests(part, own) for part, own in grouped.items()}
    numbers = {
        "loss": _number(values.get("loss"), "loss") if "loss" in parts else None,
        "learning_rate": _number(values[rate], rate) if rate else None,
        "gradient_norm": _norm(list(grouped.get("gradients", {}).values())),
    }
    if numbers["loss"] is not None:  # `loss` and `loss.item()` are one and the same
        parts["loss"] = _digests("loss", {"loss": numbers["loss"]})
    return Step(
        parts,
        {name: number for name, number in numbers.items() if number is not None},
        weights=[each for own in grouped.values() for each in own.values()],
    )


def _digests(part: Part, values: Mapping[str, object]) -> Digests:
    """A mapping of plain values in a batch is a sample, however short it is."""
    most = 0 if part == "data" else MOST_FIELDS
    return digests.of_arrays(SimpleNamespace(**values), most_fields=most)


def _state_of(value: object, name: str) -> int | None:
    """A digest of its state, if the value is a generator."""
    libraries = (each for each in loaded_libraries() if each.has("generators"))
    handles = (each.generators.as_managed(value, name) for each in libraries)
    return next((each.state_digest() for each in handles if each is not None), None)


def _floats(leaf: Leaf) -> list[Any]:
    if not isinstance(leaf, Array):
        return []
    if leaf.decode:
        return [leaf.decode(leaf.data)]
    return [leaf.data] if leaf.data.dtype.kind == "f" else []


def _number(value: object, name: str) -> float | None:
    """The value, if it is one real number."""
    if isinstance(value, (int, float)):
        return float(value) if abs(value) < 2**1023 or isinstance(value, float) else None
    arrays = [each for leaf in flatten(value, name).values() for each in _floats(leaf)]
    return float(arrays[0].item()) if len(arrays) == 1 and arrays[0].size == 1 else None


def _norm(value: object) -> float | None:
    """The Euclidean norm of all the floats in a value."""
    import numpy as np

    arrays = [np.ravel(each) for leaf in flatten(value).values() for each in _floats(leaf)]
    with np.errstate(all="ignore"):
        squares = [np.einsum("i,i", each, each, dtype="f8", casting="unsafe") for each in arrays]
    return float(sum(squares) ** 0.5) if squares else None
