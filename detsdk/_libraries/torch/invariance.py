"""Batch invariance for PyTorch, whose operations are in the package `invariant`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from xxhash import xxh3_64_hexdigest

from detsdk._contracts.invariance import MOST_HASHED, Invariance
from detsdk._libraries.torch.backends import modules_among
from detsdk._libraries.torch.invariant import threads
from detsdk._libraries.torch.steps import named_layers
from detsdk._libraries.torch.tracing import set_compiler_action
from detsdk._python.modules import loaded
from detsdk.errors import UsageError

torch = loaded("torch")
_DISTRIBUTED = "torch.distributed", "torch.nn.parallel"
_IN_ORDER = torch.contiguous_format


class TorchInvariance(Invariance):
    """The invariant operations of PyTorch."""

    def is_available(self) -> bool:
        return threads.is_new_enough()

    def keep_compiler_out(self, function: Callable[..., Any]) -> None:
        if threads.is_new_enough():
            vars(function)["_torchdynamo_disable"] = True
            set_compiler_action([function.__code__], "SKIP", "SKIP")

    def is_model(self, value: Any) -> bool:
        return issubclass(type(value), torch.nn.Module)

    def is_upkeep(self, method: str) -> bool:
        return not method.startswith("_") and hasattr(torch.nn.Module, method)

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

    def state_of(self, value: Any) -> Hashable:
        if self.is_model(value):  # each call of such a one is a step for all ranks
            return object() if type(value).__module__.startswith(_DISTRIBUTED) else None
        if not issubclass(type(value), torch.Tensor):
            return None
        with torch._C.DisableTorchFunction():
            if not value.is_leaf:  # a backward pass could reach anything from here
                return object()
            gradient = None if value.grad is None else (id(value.grad), _marks(value.grad))
            return _marks(value), gradient


def _marks(tensor: Any) -> Hashable:
    """Its count of writes, which inference mode and `.data` get past, and so its contents too."""
    version = None if tensor.is_inference() else tensor._version
    if isinstance(tensor, torch.nn.Parameter) or not tensor.numel():
        return version, tensor.shape
    is_plain = type(tensor) is torch.Tensor and tensor.layout is torch.strided
    if is_plain and not (tensor.is_meta or tensor.is_quantized) and tensor.nbytes <= MOST_HASHED:
        values = tensor.detach().cpu().resolve_conj().resolve_neg().flatten()
        return version, xxh3_64_hexdigest(
            values.clone(memory_format=_IN_ORDER).view(torch.uint8).numpy()
        )
    return object() if version is None else version
