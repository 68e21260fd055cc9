"""Sums and what is made of them. Zeros that pad a summed axis change nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Union

from detsdk._libraries.torch.invariant import pointwise
from detsdk._libraries.torch.invariant.kernels import kernels_for
from detsdk._libraries.torch.invariant.kernels.composed import wide_type
from detsdk._libraries.torch.invariant.tensors import FLOATS, Operation, by_parts, is_real, widened
from detsdk._python.modules import loaded

torch = loaded("torch")
Axes = Union[int, Sequence[int], None]


def _axes(x: Any, dim: Axes) -> list[int] | None:
    """The axes in order, or None if torch would refuse them. None at all stands for all."""
    if type(dim) is int:
        given: Sequence[int] = (dim,)
    elif dim is None or isinstance(dim, (list, tuple)):
        given = dim or range(x.dim())
    else:  # such as NumPy's integer, which torch turns into Python's for the operator
        return None
    count = max(1, x.dim())
    if not all(type(each) is int and -count <= each < count for each in given):
        return None
    axes = sorted({each % count for each in given})
    return None if len(axes) < len(given) else axes[: x.dim()]


def _totals(x: Any, axes: list[int], divisor: float, dtype: Any) -> Any:
    """The sums, with their axes kept. One axis after the other, since any can be padded."""
    if not axes:
        return (x / divisor).to(dtype)
    kernels, last = kernels_for(x), x.dim() - 1
    for axis in reversed(axes):
        rule = (divisor, dtype) if axis == axes[0] else (1, wide_type(x.dtype))
        if axis == last:
            x = kernels.sums(x, *rule)
        else:
            x = kernels.sums(x.movedim(axis, last), *rule).movedim(last, axis)
    return x


def _summing(*, is_mean: bool) -> Operation:
    def reduce(x: Any, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
        if not is_real(x):
            if x.is_complex() and dtype in (None, x.dtype):
                return by_parts(reduce, x, dim, keepdim)
            if dtype not in FLOATS or not is_real(x := x.to(dtype)):
                return NotImplemented
        if dtype is not None and dtype not in FLOATS:
            is_counted = not (is_mean or dtype.is_complex)
            return x.to(dtype).sum(dim, keepdim, dtype=dtype) if is_counted else NotImplemented
        if (axes := _axes(x, dim)) is None:
            return NotImplemented
        divisor = math.prod(map(x.shape.__getitem__, axes)) if is_mean else 1
        result = _totals(x, axes, divisor, dtype or x.dtype)
        return result if keepdim else result.squeeze(axes)

    return reduce


total, mean = _summing(is_mean=False), _summing(is_mean=True)


def _norm(
    x: Any, order: float = 2, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    if x.is_complex():
        x, dtype = pointwise.in_scalar_code(torch.abs, x), dtype and dtype.to_real()
    if not is_real(x) or _axes(x, dim) is None or (dtype or x.dtype) not in FLOATS:
        return NotImplemented
    sizes = widened(x).to(wide_type(dtype or x.dtype)).abs()
    if math.isinf(order):
        result = (sizes.amax if order > 0 else sizes.amin)(_axes(x, dim), keepdim)
    elif order == 0:
        result = total(sizes != 0, dim, keepdim, dtype=sizes.dtype)
    else:
        result = pointwise.power(total(pointwise.power(sizes, order), dim, keepdim), 1 / order)
    return result.to(dtype or x.dtype)


def _moments(*, is_root: bool, with_mean: bool) -> Operation:
    def moments(x: Any, dim: Axes = None, *, correction: Any = None, keepdim: bool = False) -> Any:
        if not is_real(x) or (axes := _axes(x, dim)) is None:
            return NotImplemented
        count, exact = math.prod(map(x.shape.__getitem__, axes)), x.double()
        centre = _totals(exact, axes, count, exact.dtype)
        freedom = max(0, count - (1 if correction is None else correction))
        spread = _totals((exact - centre).square(), axes, freedom, exact.dtype)
        both = spread.sqrt() if is_root else spread, centre
        results = tuple((each if keepdim else each.squeeze(axes)).to(x.dtype) for each in both)
        return results if with_mean else results[0]

    return moments


def _softmax_of(*, is_log: bool) -> Operation:
    def softmax(x: Any, dim: int, half_to_float: bool = False) -> Any:
        if not is_real(x) or type(dim) is not int or _axes(x, dim) is None:
            return NotImplemented
        result = kernels_for(x).softmax(torch.atleast_1d(x).transpose(dim, -1), is_log)
        result = result.transpose(dim, -1).contiguous().view(x.shape)
        return result if half_to_float else result.to(x.dtype)

    return softmax


def _in_type(softmax: Operation) -> Operation:
    def converting(x: Any, dim: Any = None, dtype: Any = None) -> Any:
        return softmax(x if dtype is None else x.to(dtype), dim)

    return converting


_softmax, _log_softmax = _softmax_of(is_log=False), _softmax_of(is_log=True)
softmax, log_softmax = _in_type(_softmax), _in_type(_log_softmax)


def _cumulative_sum(x: Any, dim: int, *, dtype: Any = None) -> Any:
    if x.is_cpu or x.dim() == 0:  # from left to right
        return torch.cumsum(x, dim, dtype=dtype)
    sums, distance = x.movedim(dim, 0).to(torch.float64, copy=True), 1
    while distance < len(sums):  # each place adds the same pairs, however many zeros come first
        sums[distance:] = sums[distance:] + sums[:-distance]
        distance *= 2
    return sums.movedim(0, dim).to(dtype or x.dtype).contiguous()


OPERATIONS: dict[str, Operation] = {
    "sum": total,
    "mean": mean,
    "linalg_vector_norm": _norm,
    "norm": lambda x, order=2, *args, **kwargs: _norm(
        x, 2 if order is None else order, *args, **kwargs
    ),
    "var": _moments(is_root=False, with_mean=False),
    "std": _moments(is_root=True, with_mean=False),
    "var_mean": _moments(is_root=False, with_mean=True),
    "std_mean": _moments(is_root=True, with_mean=True),
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
    "cumsum": _cumulative_sum,
}
