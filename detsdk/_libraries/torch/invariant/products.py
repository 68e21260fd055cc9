"""Matrix products."""

from __future__ import annotations

from typing import Any

from detsdk._libraries.torch.invariant.kernels import kernels_for
from detsdk._libraries.torch.invariant.tensors import Operation, are_alike, by_parts, widened
from detsdk._python.modules import loaded

torch = loaded("torch")


def linear(input: Any, weight: Any, bias: Any = None) -> Any:  # noqa: A002  # torch's keyword
    """`torch.nn.functional.linear`."""
    if not are_alike(input, weight, bias) or weight.dim() != 2:
        return NotImplemented
    shape = weight.shape
    if input.shape[-1:] != shape[1:] or not (bias is None or bias.shape == shape[:1]):
        return NotImplemented
    return kernels_for(input).linear(input, weight, bias)


def _wide_product(left: Any, right: Any) -> Any:
    """The product of matrices with equal batch axes, before it is rounded to their type."""
    if not are_alike(left, right) or (*left.shape[:-2], left.shape[-1]) != right.shape[:-1]:
        return NotImplemented
    kernels, axes = kernels_for(left), left.dim()
    if axes == 4:
        return kernels.product(left, right)
    if axes > 4:
        product = kernels.product(left.flatten(0, -4), right.flatten(0, -4))
        return product.unflatten(0, left.shape[:-3])
    more = (None,) * (4 - axes)
    return kernels.product(left[more], right[more]).view(*left.shape[:-1], -1)


def _complex_product(left: Any, right: Any) -> Any:
    if left.dtype is not right.dtype:
        return NotImplemented
    parts = torch.view_as_real(right.resolve_conj()).unbind(-1)
    real, imaginary = (by_parts(_wide_product, left, each) for each in parts)
    if real is NotImplemented:
        return real
    return torch.complex(real.real - imaginary.imag, real.imag + imaginary.real)


def matmul(left: Any, right: Any) -> Any:
    """`torch.matmul`, for a matrix on the right or equal batch axes."""
    if not are_alike(left, right) or min(left.dim(), right.dim()) < 2:
        return NotImplemented
    is_folded = right.dim() == 2 < left.dim()
    product = _wide_product(left.flatten(0, -2) if is_folded else left, right)
    if product is NotImplemented:
        return product
    return (product.view(*left.shape[:-1], -1) if is_folded else product).to(left.dtype)


def _product_of(left_axes: int, right_axes: int) -> Operation:
    def product(left: Any, right: Any) -> Any:
        if (left.dim(), right.dim()) != (left_axes, right_axes):
            return NotImplemented
        matrices = (
            left if left_axes > 1 else left[None],
            right if right_axes > 1 else right[:, None],
        )
        result = (_complex_product if left.is_complex() else _wide_product)(*matrices)
        is_done = result is NotImplemented or right_axes > 1
        return result if is_done else result.view(left.shape[:-1])

    return product


def _rounded(product: Operation) -> Operation:
    def operation(left: Any, right: Any, out_dtype: Any = None) -> Any:
        result = product(left, right)
        return result if result is NotImplemented else result.to(out_dtype or left.dtype)

    return operation


def _added_to(product: Operation) -> Operation:
    def operation(term: Any, left: Any, right: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
        if not are_alike(term, left):
            if not (left.is_complex() and term.dtype is left.dtype and alpha == beta == 1):
                return NotImplemented
            term = term.resolve_conj()
        if (result := product(left, right)) is NotImplemented:
            return result
        if alpha != 1:
            result *= alpha
        if beta != 0:  # which ignores a NaN too
            result += term if beta == 1 else widened(term) * beta
        return result.to(left.dtype)

    return operation


def _in_linear(left: Any, right: Any, bias: Any = None) -> Any:
    is_flat = left.dim() == right.dim() == 2
    return linear(left, right.t(), bias) if is_flat else NotImplemented


def _in_bare_linear(left: Any, right: Any) -> Any:
    result = _in_linear(left, right)
    return OPERATIONS["mm"](left, right) if result is NotImplemented else result


def _in_biased_linear(bias: Any, left: Any, right: Any) -> Any:
    result = _in_linear(left, right, bias)
    return addmm(bias, left, right) if result is NotImplemented else result


def _grouped_product(
    left: Any, right: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    """The rows up to each offset, times that group's matrix: the experts of a mixture."""
    if (
        offs is None
        or bias is not None
        or (left.dim(), right.dim(), len(offs)) != (2, 3, len(right))
    ):
        return NotImplemented
    result, start = left.new_zeros((len(left), right.shape[2])), 0
    for matrix, end in zip(right, offs.tolist()):
        if end > start:
            part = linear(left[start:end], matrix.T)
            if part is NotImplemented:
                return part
            result[start:end], start = part, end
    return result.to(out_dtype)


def _summed_products(term: Any, left: Any, right: Any, **factors: Any) -> Any:
    if not (left.dim() == right.dim() == 3 and len(left) == len(right)):
        return NotImplemented
    return addmm(term, left.transpose(0, 1).flatten(1), right.flatten(0, 1), **factors)


addmm = _added_to(_product_of(2, 2))
OPERATIONS: dict[str, Operation] = {
    "mm": _rounded(_product_of(2, 2)),
    "bmm": _rounded(_product_of(3, 3)),
    "mv": _rounded(_product_of(2, 1)),
    "dot": _rounded(_product_of(1, 1)),
    "vdot": lambda left, right: OPERATIONS["dot"](left.conj().resolve_conj(), right),
    "addmm": addmm,
    "baddbmm": _added_to(_product_of(3, 3)),
    "addbmm": _summed_products,
    "_grouped_mm": _grouped_product,
    "addmv": _added_to(_product_of(2, 1)),
}
#: A linear layer has its own order of sums. These give it when autograd has taken the layer apart.
IN_LINEAR: dict[str, Operation] = {"mm": _in_bare_linear, "addmm": _in_biased_linear}
