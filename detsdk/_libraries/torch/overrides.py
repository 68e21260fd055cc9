"""Kernels in torch's dispatcher, where backward passes and torch's own C++ get them too."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from detsdk._python.modules import LazyModule

torch = LazyModule("torch")
#: Called with the kernel that it replaces, and then with the operator's arguments.
Kernel = Callable[..., Any]
#: What the dispatcher's table shows of a kernel that was registered here.
MARK = __file__


def are_possible() -> bool:
    """Whether a kernel can call the one that it replaces, as it can from torch 2.9 on."""
    return hasattr(torch.library, "get_kernel")


def register(kernels: Mapping[str, Kernel], key: str) -> Any:
    """Replace operators' kernels for a dispatch key, for as long as the result is kept."""
    library = torch.library
    originals = {operator: library.get_kernel(f"aten::{operator}", key) for operator in kernels}
    registered = library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for operator, kernel in kernels.items():
            registered.impl(operator, _bound(kernel, originals[operator]), key, with_keyset=True)
    return registered


def _bound(kernel: Kernel, original: Any) -> Kernel:
    def run(keys: Any, *args: Any, **kwargs: Any) -> Any:
        return kernel(lambda: original.call_boxed(keys, *args, **kwargs), *args, **kwargs)

    return run
