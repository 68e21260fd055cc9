"""Batch invariance for PyTorch, whose operations are in the package `invariant`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from detsdk._contracts.invariance import Invariance
from detsdk._libraries.torch.backends import modules_among
from detsdk._libraries.torch.invariant import threads
from detsdk._libraries.torch.steps import named_layers
from detsdk._python.modules import loaded
from detsdk.errors import UsageError

torch = loaded("torch")


class TorchInvariance(Invariance):
    """The invariant operations of PyTorch."""

    def is_model(self, value: Any) -> bool:
        return issubclass(type(value), torch.nn.Module)

    def operations(self) -> AbstractContextManager[object]:
        return threads.invariant_here()

    def guard(self, objects: Sequence[Any]) -> Callable[[], None]:
        # Such a layer counts the batch before it calls the operation that would be refused.
        layers = [each for model in modules_among(objects) for each in named_layers(model)]
        norms = [each for each in layers if "num_batches_tracked" in each[1]._buffers]

        def refuse_training() -> None:
            for name, layer in norms:
                if layer.training and layer._buffers["num_batches_tracked"] is not None:
                    message = f"{name} is in training mode. Call model.eval() first."
                    raise UsageError(message, code="training-mode")

        return refuse_training

    def versions(self, objects: Sequence[Any]) -> Hashable:
        tensors = (each for each in objects if issubclass(type(each), torch.Tensor))
        return tuple((id(each), each.is_inference() or each._version) for each in tensors)
