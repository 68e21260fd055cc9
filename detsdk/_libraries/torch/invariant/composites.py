"""Functions for which torch would choose a method by the batch, before any operator is seen."""

from __future__ import annotations

import functools
from typing import Any

from detsdk._libraries.torch.invariant import attention, products, recurrent
from detsdk._libraries.torch.invariant.compilers import is_being_captured, unless_captured
from detsdk._libraries.torch.invariant.operators import OPERATIONS, Operators
from detsdk._libraries.torch.invariant.tensors import HALVES, PLAIN_TYPES, Handler, training_refusal
from detsdk._python.modules import loaded

torch = loaded("torch")
_functional = torch.nn.functional
_IN_LINEAR = Operators(_functional.linear, operations={**OPERATIONS, **products.IN_LINEAR})


def as_operators(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The handler that leaves a call to the operators' mode."""
    if is_being_captured():
        return function(*args, **kwargs)
    return Operators(function).run(function, *args, **kwargs)


def _named(names: str, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return {**dict(zip(names.split(), args)), **kwargs}


def _linear(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A linear layer as one product. By its input's strides, torch could add the bias apart."""
    named = _named("input weight bias", args, kwargs)
    x, weight, out = named.pop("input"), named.pop("weight"), named.pop("out", None)
    if x.layout is torch.strided and not x.is_nested and x.dim() not in (0, 2) and x.numel():
        if named.get("bias") is not None and named["bias"].dim() > 1:  # it may have a batch axis
            result = _linear(mode, function, (x, weight), {}) + named["bias"]
        else:
            rows = _IN_LINEAR.run(function, x.reshape(-1, x.shape[-1]), weight, named.get("bias"))
            result = torch.ops.aten._unsafe_view(rows, (*x.shape[:-1], *rows.shape[1:]))
    else:
        result = _IN_LINEAR.run(function, x, weight, named.get("bias"))
    return result if out is None else out.resize_(result.shape).copy_(result)


def _bilinear(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    named = _named("input1 input2 weight bias", args, kwargs)
    first, second, weight = named["input1"], named["input2"], named["weight"]
    with mode:
        halfway = _functional.linear(second, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
        result = (halfway @ first[..., None].to(halfway.dtype))[..., 0]
        return result if named.get("bias") is None else result + named["bias"]


def _attention(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """torch's attention, for its gradient, with the invariant values in place of its own."""
    named = _named("query key value attn_mask dropout_p is_causal", args, kwargs)
    tensors = {name: each for name, each in named.items() if isinstance(each, torch.Tensor)}
    is_plain = all(type(each) in PLAIN_TYPES for each in tensors.values())
    if not is_plain or torch._C._functorch.peek_interpreter_stack() is not None:
        return as_operators(mode, function, args, kwargs)
    with torch._C.DisableTorchFunction():
        plain = function(*args, **kwargs)
        with torch.no_grad(), torch.autocast(plain.device.type, enabled=False):
            for name, each in tensors.items():  # as autocast has, if it is on
                is_cast = each.is_floating_point() and (
                    name != "attn_mask" or each.dtype == tensors["query"].dtype
                )
                named[name] = each.detach().to(plain.dtype if is_cast else None)
            values = attention.attend(**named) if plain.numel() else NotImplemented
            if values is not NotImplemented:
                plain.data.copy_(values)
                return plain
    return as_operators(mode, function, args, kwargs)


def _dropout(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    named = _named("input p training", args, kwargs)
    if named.get("p") and named.get("training", named.get("train")):
        raise training_refusal(function.__name__)
    return function(*args, **kwargs)


def _distances(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """torch would change to another formula at 25 rows, and the first lacks half precision."""
    named = _named("x1 x2 p", args, kwargs)
    first, second, options = named["x1"], named["x2"], (named.get("p", 2.0), _WITHOUT_PRODUCT)
    if (
        first.dtype in HALVES
        and second.dtype is first.dtype
        and not torch._C._is_any_autocast_enabled()
    ):
        return _distances(mode, function, (first.float(), second.float(), options[0]), {}).to(first)
    return as_operators(mode, function, (first, second, *options), {})


def _einsum(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """From left to right. With opt_einsum installed, torch would choose the order by the sizes."""
    is_listed = len(args) == 2 and isinstance(args[1], (list, tuple))
    return Operators(function).run(torch._VF.einsum, args[0], args[1] if is_listed else args[1:])


def _contracted(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """For a single result from strided tensors, torch would round each term."""
    dense = [each.contiguous() if isinstance(each, torch.Tensor) else each for each in args]
    return as_operators(mode, function, dense, kwargs)


def _chained(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    result = function(*args, **kwargs)  # for its errors, and its `out`
    matrices = kwargs.get("tensors") or (args if isinstance(args[0], torch.Tensor) else args[0])
    with mode:
        product = functools.reduce(torch.matmul, matrices).clone()
    return product if kwargs.get("out") is None else result.copy_(product)


def _copied_out(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Under any mode, torch's own form with `out` takes another way, or leaves that unwritten."""
    inputs = {name: value for name, value in kwargs.items() if name != "out"}
    result, out = as_operators(mode, function, args, inputs), kwargs.get("out")
    return result if out is None else out.resize_(result.shape).copy_(result)


def _range(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    result = function(*args, **kwargs)
    return as_operators(mode, function, args, kwargs) if result.is_floating_point() else result


_WITHOUT_PRODUCT = "donot_use_mm_for_euclid_dist"
_DROPOUTS = "dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout"
_OWN_WAYS: dict[Any, Handler] = {
    _functional.linear: _linear,
    _functional.bilinear: _bilinear,
    _functional.scaled_dot_product_attention: _attention,
    **dict.fromkeys((torch.dropout, *(getattr(_functional, n) for n in _DROPOUTS)), _dropout),
    **dict.fromkeys((getattr(torch, name) for name in recurrent.CELLS), recurrent.layers),
    torch.cdist: _distances,
    torch.einsum: _einsum,
    **dict.fromkeys((torch.tensordot, torch.inner, torch.Tensor.inner), _contracted),
    torch.linalg.multi_dot: _chained,
    torch.chain_matmul: _chained,
    **dict.fromkeys((torch.linalg.matrix_rank, torch.linalg.eigvalsh), _copied_out),
}
HANDLERS: dict[Any, Handler] = {
    **{function: unless_captured(handler) for function, handler in _OWN_WAYS.items()},
    torch.arange: _range,
}
