"""Resizing a quantized tensor, which torch's deterministic mode refuses for its new memory.

Every statically quantized linear layer resizes its output, and then writes all of it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from detsdk._libraries.torch import overrides
from detsdk._python.modules import LazyModule

torch = LazyModule("torch")
_libraries: list[Any] = []


def _resize(original: Callable[[], Any], tensor: Any, size: list[int], **options: Any) -> Any:
    is_plain = tensor.qscheme() == torch.per_tensor_affine and not options
    is_refused = torch.are_deterministic_algorithms_enabled()
    if not (is_refused and is_plain and tensor.numel() == 0 and min(size, default=0) >= 0):
        return original()
    storage = torch.zeros(math.prod(size) * tensor.element_size(), dtype=torch.uint8, device="cpu")
    strides = [math.prod(size[axis + 1 :]) for axis in range(len(size))]
    return tensor.set_(storage.untyped_storage(), 0, size, strides)


def allow_resizing() -> None:
    """Have an empty quantized tensor grow into zeros. That stays, and changes no other case."""
    if not _libraries and overrides.are_possible():
        _libraries.append(overrides.register({"resize_": _resize}, "QuantizedCPU"))
