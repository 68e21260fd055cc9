"""Watching the layers of Keras's models, on any backend."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from detsdk._contracts.layer_reporter import LayerReporter
from detsdk._contracts.layers import Layers, Watcher
from detsdk._python.modules import loaded


class _Reporter(LayerReporter):
    def __init__(self, keras: Any, watcher: Watcher) -> None:
        super().__init__("keras", watcher)
        self._ops = getattr(keras, "ops", None)  # Keras 2 has only TensorFlow's

    def is_array(self, value: Any) -> bool:
        if self._ops is None or type(value).__module__.startswith("tensorflow"):
            return type(value).__name__ == "EagerTensor"
        return bool(self._ops.is_tensor(value)) and "Tracer" not in type(value).__name__

    def to_numpy(self, array: Any) -> Any:
        return np.asarray(self._ops.convert_to_numpy(array) if self._ops else array.numpy())

    def like(self, array: Any, values: Any) -> Any:
        ops = self._ops or loaded("tensorflow")
        new = ops.cast(ops.convert_to_tensor(values), array.dtype)
        if self._ops is None:
            new._keras_mask = getattr(array, "_keras_mask", None)
        else:
            masks = loaded("keras.src.backend.common.masking")
            masks.set_keras_mask(new, masks.get_keras_mask(array))
        return new

    def weights_of(self, layer: Any) -> Iterable[Any]:
        inner = hasattr(layer, "_flatten_layers") and list(layer._flatten_layers(False, False))
        return () if inner else getattr(layer, "weights", ())


class KerasLayers(Layers):
    """The layers of Keras."""

    def watching(self, objects: Sequence[Any], watcher: Watcher) -> AbstractContextManager[object]:
        keras = loaded(self.library.module)
        return _Reporter(keras, watcher).patching(keras.layers.Layer)
