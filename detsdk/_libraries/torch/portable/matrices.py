"""The one oneDNN kernel that portable mode trusts: the float32 matrix product, held to AVX2."""

from __future__ import annotations

from typing import Any

from detsdk._python.modules import loaded

torch = loaded("torch")
_LINEAR = torch.ops.mkldnn._linear_pointwise.default
#: Multiplications. Below this MKL is as quick. It is part of the stored results.
_LEAST_WORK = 1 << 19
#: oneDNN has other kernels for vectors, which do look at the caches.
_LEAST_SIDE = 4


def are_float32(*tensors: Any) -> bool:
    return all(
        each.dtype is torch.float32 and each.is_cpu and each.layout is torch.strided
        for each in tensors
    )


def is_large(rows: int, inner: int, columns: int) -> bool:
    return min(rows, inner, columns) >= _LEAST_SIDE and rows * inner * columns >= _LEAST_WORK


def product(left: Any, right: Any, bias: Any = None) -> Any:
    """Return the contiguous product of two matrices, with `bias` added to each row."""
    (rows, inner), columns = left.shape, right.shape[1]
    if not is_large(rows, inner, columns):
        # The out= forms are still MKL's.
        result = torch.mm(left, right, out=left.new_empty(0))
        return result if bias is None else result.add_(bias)
    # oneDNN reads the right side in either order, and torch copies a transposed left one.
    if bias is None and not left.is_contiguous() and columns * (inner + rows) < rows * inner:
        return _linear(right.t(), left, None).t().contiguous()
    return _linear(left, right.t(), bias)


def _linear(inputs: Any, weights: Any, bias: Any) -> Any:
    if not (weights.is_contiguous() or weights.t().is_contiguous()):
        weights = weights.contiguous()
    bias = None if bias is None else bias.contiguous()
    return _LINEAR(inputs.contiguous(), weights, bias, "none", [], "")
