"""The weights of Keras's models."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from detsdk._contracts.weights import Weights
from detsdk._python.modules import loaded


class KerasWeights(Weights):
    """The weights of Keras's models."""

    def parameters(self, model: Any) -> Mapping[str, object] | None:
        if not isinstance(model, loaded(self.library.module).layers.Layer):
            return None
        # Numbered, because a rank that has built another model before names its layers otherwise.
        return {f"{n} {each.name}": each.numpy() for n, each in enumerate(model.trainable_weights)}

    def buffers(self, model: Any) -> Mapping[str, object] | None:
        if not isinstance(model, loaded(self.library.module).layers.Layer):
            return None
        frozen = enumerate(model.non_trainable_weights)
        return {f"{n} {each.name}": each.numpy() for n, each in frozen}

    def state_of(self, objects: Sequence[Any]) -> Iterator[Any]:
        own = loaded(self.library.module)
        for value in objects:
            if issubclass(type(value), own.optimizers.Optimizer) and getattr(value, "built", False):
                yield value
            elif issubclass(type(value), own.layers.Layer) and value.built:
                yield from value.weights  # its generators are random state, which is saved apart

    def local(self, value: Any) -> Mapping[str, Any] | None:
        if not issubclass(type(value), loaded(self.library.module).layers.Layer):
            return None
        return {f"weights[{number}]": each for number, each in enumerate(value.weights)}
