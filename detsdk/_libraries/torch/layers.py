"""Watching the layers of PyTorch's models."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from detsdk._contracts.layers import Layers, OnLayer
from detsdk._libraries.torch.backends import modules_among
from detsdk._libraries.torch.steps import named_layers
from detsdk._python.modules import loaded

torch = loaded("torch")


class TorchLayers(Layers):
    """The layers of PyTorch."""

    def names(self, objects: Sequence[Any]) -> dict[int, str]:
        models = reversed(modules_among(objects))
        return {id(layer): name for model in models for name, layer in named_layers(model)}

    @contextmanager
    def watching(self, objects: Sequence[Any], on_layer: OnLayer) -> Iterator[None]:
        # A hook on a layer itself would switch off its fused path.
        names = self.names(objects)
        is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

        def after(layer: Any, _: Any, output: Any) -> None:
            if not is_compiling() and id(layer) in names:
                with torch._C.DisableTorchFunction():
                    on_layer(names[id(layer)], output)

        with torch.nn.modules.module.register_module_forward_hook(after):
            yield
