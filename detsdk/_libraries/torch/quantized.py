"""Resizing a quantized tensor, which torch's deterministic mode refuses for its new memory.

Every statically quantized linear layer resizes its output, and then writes all of it.
"""

from __future__ import annotations

import math
import warnings
from typing import Any

from detsdk._python.modules import LazyModule

torch = LazyModule("torch")
_libraries: list[Any] = []


def _resize(original: Any, keys: Any, tensor: Any, size: list[int], **options: Any) -> Any:
    is_plain = tensor.qscheme() == torch.per_tensor_affine and not options
    is_refused = torch.are_deterministic_algorithms_enabled()
    if not (is_refused and is_plain and tensor.numel() == 0 and min(size, default=0) >= 0):
        return original.call_boxed(keys, tensor, size, **options)
    storage = torch.zeros(math.prod(size) * tensor.element_size(), dtype=torch.uint8, device="cpu")
    strides = [math.prod(size[axis + 1 :]) for axis in range(len(size))]
    return tensor.set_(storage.untyped_storage(), 0, size, strides)


def allow_resizing() -> None:
    """Have an empty quantized tensor grow into zeros. That stays, and changes no other case."""
    if _libraries or not hasattr(torch.library, "get_kernel"):  # before 2.9
        return
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    original = torch.library.get_kernel("aten::resize_", "QuantizedCPU")

    def resize(*args: Any, **options: Any) -> Any:
        return _resize(original, *args, **options)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library.impl("resize_", resize, "QuantizedCPU", with_keyset=True)
