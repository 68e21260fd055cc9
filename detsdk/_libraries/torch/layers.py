"""Watching PyTorch's models: each operation, under the name of the module that runs it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from detsdk._contracts.layers import Layers, Watcher
from detsdk._libraries.torch import backends
from detsdk._libraries.torch.steps import named_layers
from detsdk._python.modules import is_loaded


class TorchLayers(Layers):
    """The layers of PyTorch."""

    def names(self, objects: Sequence[Any]) -> dict[int, str]:
        models = reversed(backends.modules_among(objects))
        return {id(layer): name for model in models for name, layer in named_layers(model)}

    def depths(self) -> int:
        return 2

    @contextmanager
    def watching(self, objects: Sequence[Any], watcher: Watcher) -> Iterator[None]:
        from detsdk._libraries.torch.watching import compiled, eager

        with ExitStack() as stack:
            if not watcher.depth:
                stack.enter_context(backends.uncompiled())
                stack.callback(backends.set_flag, "mha", backends.flag("mha"))
                backends.set_flag("mha", False)
            watch = eager.Watch(watcher, backends.modules_among(objects))
            if watcher.depth and is_loaded("torch._dynamo"):
                stack.enter_context(compiled.exposed(watch))
            stack.enter_context(watch.running())
            yield
