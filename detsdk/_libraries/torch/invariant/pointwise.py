"""Functions of single elements.

On a CPU, torch computes the end of each thread's share with scalar code, which rounds otherwise
than its vector code. On a GPU all elements get the same code.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from detsdk._libraries.torch.invariant.kernels import kernels_for
from detsdk._libraries.torch.invariant.tensors import Operation, is_real, laid_out_like, widened
from detsdk._python import trees
from detsdk._python.modules import loaded

torch = loaded("torch")
#: Those that lack torch's tag for such functions, in some release.
UNTAGGED = frozenset(
    (
        *("celu", "elu", "floor_divide", "gelu", "hardsigmoid", "hardswish", "mish"),
        *("polar", "softplus", "softshrink"),
    )
)


def in_scalar_code(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """The operator's result, with a gap after each element, so that none is part of a vector."""
    tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
    if not all(
        each.is_cpu and each.layout is torch.strided and not each.is_nested for each in tensors
    ):
        return NotImplemented if all(e.is_cpu for e in tensors) else operator(*args, **kwargs)
    shape = torch.broadcast_shapes(*(each.shape for each in tensors))
    count = shape.numel()

    def spread(value: Any) -> Any:
        # A tensor with no axes has no say in the result's type, and must stay as it is.
        if not isinstance(value, torch.Tensor) or (shape and not value.dim()):
            return value
        room = value.new_ones((max(count, 2), 2))[:, 0]
        room[:count].view(shape).copy_(value)
        return room

    keywords = {name: spread(value) for name, value in kwargs.items()}
    result = operator(*map(spread, args), **keywords)
    parts = result if isinstance(result, tuple) else (result,)
    dtype, types = parts[0].dtype, {each.dtype for each in tensors if each.dim() or not shape}
    if dtype.is_floating_point and dtype not in types and not any(e.is_complex for e in types):
        # torch has converted every operand, which closed the gaps.
        args, kwargs = trees.replaced(
            (args, kwargs), lambda e: e.to(dtype) if torch.is_tensor(e) else e
        )
        return in_scalar_code(operator, *args, **kwargs)
    whole = next((each for each in tensors if each.shape == shape), tensors[0])
    parts = tuple(laid_out_like(whole, each[:count].view(shape)) for each in parts)
    return parts if isinstance(result, tuple) else parts[0]


def _multiplied(first: Any, second: Any) -> Any:
    """A product that `kinds.are_uneven()`. Even scalar code fuses some terms of a complex one."""
    dtype = torch.result_type(first, second)
    if not dtype.is_complex:
        return in_scalar_code(torch.mul, first, second)
    left, right = (torch.as_tensor(each, dtype=dtype).resolve_conj() for each in (first, second))
    real = left.real * right.real - left.imag * right.imag
    return torch.complex(real, left.real * right.imag + left.imag * right.real)


def _count_up(*args: Any, **options: Any) -> Any:
    """`arange`. Its vector code counts on from a rounded value, up to where the range ends."""
    result = torch.arange(*args, **options)
    if not result.is_floating_point():
        return result
    start, step = args[0] if args[1:] else 0, args[2] if args[2:] else 1
    return result.copy_(torch.arange(len(result), device="cpu").double() * step + start)


def _activation(name: str, operator: Any, **options: str) -> Operation:
    def activation(x: Any) -> Any:
        if not is_real(x):
            return in_scalar_code(operator, x, **options)
        result = kernels_for(x).activation(name, x)
        if result is None:
            return in_scalar_code(operator, widened(x), **options).to(x.dtype)
        return result

    return activation


sigmoid = _activation("sigmoid", torch.ops.aten.sigmoid.default)
_silu = _activation("silu", torch.ops.aten.silu.default)
_GELUS = {
    "none": _activation("gelu", torch.ops.aten.gelu.default),
    "tanh": _activation("gelu_tanh", torch.ops.aten.gelu.default, approximate="tanh"),
}


def silu(x: Any, inplace: bool = False) -> Any:
    """`torch.nn.functional.silu`."""
    result = _silu(x)
    return x.copy_(result) if inplace and result is not NotImplemented else result


def gelu(x: Any, *, approximate: str = "none") -> Any:
    """`torch.nn.functional.gelu`."""
    return _GELUS[approximate](x) if approximate in _GELUS else NotImplemented


def inverse_root(x: Any) -> Any:
    """`torch.rsqrt`. In float32, both kinds of code divide by the rounded root."""
    if x.dtype is torch.float32:
        return torch.rsqrt(x)
    return torch.rsqrt(widened(x)).to(x.dtype) if is_real(x) else in_scalar_code(torch.rsqrt, x)


def power(x: Any, exponent: Any) -> Any:
    """`torch.pow`."""
    if not (is_real(x) and type(exponent) in (int, float) and exponent in (0.5, 1, 2, 3)):
        if isinstance(exponent, np.generic):
            return power(x, exponent.item())
        if (
            isinstance(x, torch.Tensor)
            and x.is_complex()
            and type(exponent) is int
            and exponent == 2
        ):
            return _multiplied(x, x)
        return in_scalar_code(torch.pow, x, exponent)
    if exponent == 3:
        return (widened(x) * x).mul_(x).to(x.dtype)
    return x * x if exponent == 2 else x.clone() if exponent == 1 else x.sqrt()


OPERATIONS: dict[str, Operation] = {
    "sigmoid": sigmoid,
    "silu": silu,
    "gelu": gelu,
    "rsqrt": inverse_root,
    "pow": power,
    "mul": _multiplied,
    "arange": _count_up,
}
