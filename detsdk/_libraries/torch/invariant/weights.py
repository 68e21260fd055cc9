"""Products with a model's weight, which are linear layers in all but name, and as quick."""

from __future__ import annotations

from typing import Any

from detsdk._libraries.torch.invariant.compilers import is_being_captured
from detsdk._libraries.torch.invariant.tensors import PLAIN_TYPES, Handler
from detsdk._python.modules import loaded

torch = loaded("torch")
_Parameter, _linear = torch.nn.Parameter, torch.nn.functional.linear


def _is_weight(x: Any) -> bool:
    """Whether it is a matrix in a parameter. No size may decide, since that could be a batch's."""
    is_own = type(x) is _Parameter or (type(x) is torch.Tensor and type(x._base) is _Parameter)
    return bool(is_own and x.dim() == 2 and x.layout is torch.strided)


def in_one_layout(linear: Handler) -> Handler:
    """A handler for `linear`, whose order of sums follows the layout only of a real weight."""

    def handle(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        weight: Any = args[1] if len(args) > 1 else kwargs.get("weight")
        if type(weight) is torch.Tensor and weight.layout is torch.strided:
            is_kept = _is_weight(weight) or is_being_captured()
            if not is_kept and len(args) > 1:
                args = args[0], weight.contiguous(), *args[2:]
            elif not is_kept:
                kwargs = {**kwargs, "weight": weight.contiguous()}
        return linear(mode, function, args, kwargs)

    return handle


def as_linear(linear: Handler, otherwise: Handler, *, has_bias: bool = False) -> Handler:
    """A handler for `matmul(x, weight)`, or with `has_bias` for `addmm(bias, x, weight)`."""

    def handle(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not kwargs and len(args) == 2 + has_bias and _is_weight(args[-1]):
            bias: Any = args[0] if has_bias else None
            x, weight = args[-2:]
            is_layer = type(x) in PLAIN_TYPES and (
                not has_bias or (type(bias) is _Parameter and bias.dim() == 1 and x.dim() == 2)
            )
            if is_layer and not is_being_captured():
                return linear(mode, _linear, (x, weight.t(), bias), {})
        return otherwise(mode, function, args, kwargs)

    return handle
