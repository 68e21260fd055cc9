"""Watching the layers of Keras's models."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from detsdk._contracts.layers import Layers, OnLayer, reporting_calls
from detsdk._python.modules import loaded


class KerasLayers(Layers):
    """The layers of Keras."""

    def watching(self, objects: Sequence[Any], on_layer: OnLayer) -> AbstractContextManager[object]:
        return reporting_calls(loaded("keras").layers.Layer, on_layer)
