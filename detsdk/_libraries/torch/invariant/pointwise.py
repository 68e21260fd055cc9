"""Functions of single elements.

On a CPU, torch computes the end of each thread's share with scalar code, which rounds otherwise
than its vector code. On a GPU all elements get the same code.
"""

from __future__ import annotations

from typing import Any

from detsdk._libraries.torch.invariant.kernels import kernels_for
from detsdk._libraries.torch.invariant.tensors import Operation, is_real, widened
from detsdk._python.modules import loaded

torch = loaded("torch")
#: Those that lack torch's tag for such functions, in some release.
UNTAGGED = frozenset(
    (
        *("celu", "elu", "floor_divide", "gelu", "hardsigmoid", "hardswish", "leaky_relu"),
        *("mish", "polar", "softplus", "softshrink", "_prelu_kernel"),
    )
)


def in_scalar_code(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """The operator's result, with a gap after each element, so that none is part of a vector."""
    tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
    if not all(each.is_cpu for each in tensors):
        return operator(*args, **kwargs)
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
    if isinstance(result, tuple):
        return tuple(each[:count].view(shape) for each in result)
    return result[:count].view(shape)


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
    return x.copy_(_silu(x)) if inplace else _silu(x)


def gelu(x: Any, *, approximate: str = "none") -> Any:
    """`torch.nn.functional.gelu`."""
    return _GELUS[approximate](x) if approximate in _GELUS else NotImplemented


def inverse_root(x: Any) -> Any:
    """`torch.rsqrt`. In float32, both kinds of code divide by the rounded root."""
    return torch.rsqrt(x) if x.dtype is torch.float32 else torch.rsqrt(widened(x)).to(_float_of(x))


def _float_of(x: Any) -> Any:
    return torch.result_type(x, 1.0)


def power(x: Any, exponent: Any) -> Any:
    """`torch.pow`."""
    if not (is_real(x) and type(exponent) in (int, float) and exponent in (0.5, 1, 2, 3)):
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
}
