"""The weights of TensorFlow's models."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from detsdk._contracts.weights import Weights
from detsdk._python.modules import loaded

tf = loaded("tensorflow")


class TensorFlowWeights(Weights):
    """The weights of TensorFlow's models."""

    def parameters(self, model: Any) -> Mapping[str, object] | None:
        if not isinstance(model, tf.Module):
            return None
        return {f"{n} {each.name}": each.read_value() for n, each in enumerate(model.variables)}

    def state_of(self, objects: Sequence[Any]) -> Iterator[Any]:
        is_live = tf.executing_eagerly()
        return (each for each in objects if issubclass(type(each), tf.Variable) and is_live)
