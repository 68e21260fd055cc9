"""The operators that are sent to AVX2 kernels, since MKL's portable mode uses no more than SSE2."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from detsdk._libraries.torch.arrays import numpy_view
from detsdk._libraries.torch.portable import convolutions
from detsdk._libraries.torch.portable.matrices import are_float32, is_large, product
from detsdk._python.modules import loaded

torch = loaded("torch")
Original = Callable[[], Any]


def _fit(left: Any, right: Any, dimensions: int) -> bool:
    """Whether they are float32 and can be multiplied. Others are torch's to compute or refuse."""
    return bool(
        left.dim() == right.dim() == dimensions
        and (*left.shape[:-2], left.shape[-1]) == right.shape[:-1]
        and are_float32(left, right)
    )


def _suits(left: Any, right: Any) -> bool:
    return _fit(left, right, 2) and is_large(len(left), *right.shape)


def _mm(original: Original, left: Any, right: Any) -> Any:
    return product(left, right) if _suits(left, right) else original()


def _bmm(original: Original, left: Any, right: Any) -> Any:
    if not (_fit(left, right, 3) and is_large(len(left) * left.shape[1], *right.shape[1:])):
        return original()
    if is_large(left.shape[1], *right.shape[1:]):
        return torch.stack(list(map(product, left, right)))
    # Many small ones, as in attention: NumPy loops over OpenBLAS without returning to Python.
    result = left.new_empty(*left.shape[:2], right.shape[2])
    with np.errstate(all="ignore"):
        np.matmul(numpy_view(_for_blas(left)), numpy_view(_for_blas(right)), out=numpy_view(result))
    return result


def _for_blas(matrices: Any) -> Any:
    return matrices if matrices.mT.is_contiguous() else matrices.contiguous()


def _addmm(
    original: Original, term: Any, left: Any, right: Any, *, beta: Any = 1, alpha: Any = 1
) -> Any:
    if not (beta == alpha == 1 and _suits(left, right) and are_float32(term)):
        return original()
    if term.shape == right.shape[1:]:
        return product(left, right, term)
    is_whole = term.shape == (len(left), right.shape[1])
    return product(left, right).add_(term) if is_whole else original()


def _addmm_activation(original: Original, *args: Any, use_gelu: bool = False, **scales: Any) -> Any:
    if (result := _addmm(lambda: None, *args, **scales)) is None:
        return original()
    return torch.nn.functional.gelu(result) if use_gelu else result.relu_()


KERNELS: dict[str, Callable[..., Any]] = {
    "mm": _mm,
    "bmm": _bmm,
    "addmm": _addmm,
    "_addmm_activation": _addmm_activation,
    "convolution": convolutions.forward,
    "convolution_backward": convolutions.backward,
}
