"""The mode that sees each of torch's functions as Python calls it.

It costs a tenth of what the operators' mode does, so the calls that fill a model's time end here.
It also settles what torch would decide by the batch's size before that mode could see it.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from detsdk._libraries.torch.invariant import (
    attention,
    exact,
    norms,
    pointwise,
    products,
    reductions,
)
from detsdk._libraries.torch.invariant.operators import OPERATIONS, Operators
from detsdk._libraries.torch.invariant.tensors import PLAIN_TYPES, Operation, refusal
from detsdk._libraries.torch.tracing import set_compiler_action
from detsdk._python.modules import loaded
from detsdk._python.patches import Switch

torch = loaded("torch")
_native, _functional, _Tensor = torch._C, torch.nn.functional, torch.Tensor
#: Takes the mode, torch's function, and its arguments.
Handler = Callable[[Any, Any, Any, dict[str, Any]], Any]
_OPERATORS = Operators()
_IN_LINEAR = Operators({**OPERATIONS, **products.IN_LINEAR})
_TRACING_MODES = _native._TorchDispatchModeKey.FAKE, _native._TorchDispatchModeKey.PROXY
_dispatch_modes, _is_autocast = _native._len_torch_dispatch_stack, _native._is_any_autocast_enabled
_jit_trace, _transform = _native._get_tracing_state, _native._functorch.peek_interpreter_stack
_forward_gradients, _WithoutModes = torch.autograd.forward_ad, _native.DisableTorchFunction


def _is_being_captured() -> bool:
    """Whether a graph is being made, as by `torch.export`. It gets torch's plain operators."""
    return any(_native._get_dispatch_mode(each) is not None for each in _TRACING_MODES)


def _as_operators(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if _dispatch_modes() and _is_being_captured():
        return function(*args, **kwargs)
    return _OPERATORS.run(function, *args, **kwargs)


def _is_watched(args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether autograd, autocast, a tracer or a subclass must see this call."""
    if _dispatch_modes() or _is_autocast() or _jit_trace() or _transform() is not None:
        return True
    records = torch.is_grad_enabled()
    for each in (*args, *kwargs.values()) if kwargs else args:
        if type(each) in PLAIN_TYPES:
            if records and each.requires_grad:
                return True
        elif isinstance(each, _Tensor):
            return True
    return bool(_forward_gradients._current_level >= 0)


def _directly(operation: Operation, *keywords: str, otherwise: Handler = _as_operators) -> Handler:
    """A handler that calls the operation itself if it can. That gives the same bits."""
    known, most = frozenset(keywords), operation.__code__.co_argcount
    least = most - len(operation.__defaults__ or ())

    def handle(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if least <= len(args) <= most and known.issuperset(kwargs):
            with _WithoutModes():
                if not _is_watched(args, kwargs):
                    result = operation(*args, **kwargs)
                    if result is not NotImplemented:
                        return result
        return otherwise(mode, function, args, kwargs)

    return handle


def _linear(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A linear layer as one product. By its input's strides, torch could add the bias apart."""
    if _dispatch_modes() and _is_being_captured():
        return function(*args, **kwargs)
    named = {**dict(zip(("input", "weight", "bias"), args)), **kwargs}
    x, weight = named.pop("input"), named.pop("weight")
    if not x.is_nested and x.dim() not in (0, 2) and x.numel():
        rows = _IN_LINEAR.run(function, x.reshape(-1, x.shape[-1]), weight, **named)
        return torch.ops.aten._unsafe_view(rows, (*x.shape[:-1], *rows.shape[1:]))
    return _IN_LINEAR.run(function, x, weight, **named)


def _attention(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """torch's attention, for its gradient, with the invariant values in place of its own."""
    named = {**dict(zip(("query", "key", "value", "attn_mask"), args)), **kwargs}
    tensors = {name: each for name, each in named.items() if isinstance(each, _Tensor)}
    is_plain = all(type(each) in PLAIN_TYPES for each in tensors.values())
    if not is_plain or _jit_trace() or _transform() is not None or _is_being_captured():
        return _as_operators(mode, function, args, kwargs)
    named.update(zip(("dropout_p", "is_causal"), args[4:]))
    with _WithoutModes():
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
    return _as_operators(mode, function, args, kwargs)


def _softmax(x: Any, dim: Any = None, _stacklevel: int = 3, dtype: Any = None) -> Any:
    return OPERATIONS["_softmax"](x if dtype is None else x.to(dtype), dim)


def _dropout(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    named = {**dict(zip(("input", "p", "training"), args)), **kwargs}
    if named.get("p") and named.get("training", named.get("train")):
        why = " in training mode, since its random numbers go to the rows in turn"
        raise refusal(function.__name__, why, "Call model.eval() first, or set its rate to 0.")
    return function(*args, **kwargs)


def _distances(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """torch would change to another formula at 25 rows."""
    one_formula = {**kwargs, "compute_mode": "donot_use_mm_for_euclid_dist"}
    return _as_operators(mode, function, args[:3], one_formula)


@functools.cache
def _without_check(function: Any) -> Any:
    """A copy of a Python function of torch's that does not hand its call to the mode again."""
    names = "has_torch_function", "has_torch_function_unary", "has_torch_function_variadic"
    namespace = {**function.__globals__, **dict.fromkeys(names, lambda *_: False)}
    parts = function.__name__, function.__defaults__, function.__closure__
    copy = types.FunctionType(function.__code__, namespace, *parts)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _from_inside(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run the function with the mode in place for the calls that it makes."""
    with mode:
        return _without_check(function)(*args, **kwargs)


def _methods(*names: str) -> list[Any]:
    return [getattr(owner, n) for owner in (torch, _Tensor) for n in names if hasattr(owner, n)]


_DROPOUTS = "dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout"
_ATTENTION_KEYWORDS = "attn_mask", "dropout_p", "is_causal", "scale", "enable_gqa"
#: None stands for calling the function as it is. Functions are added as they are first met.
_HANDLERS: dict[Any, Handler | None] = {
    _functional.linear: _directly(products.linear, "bias", otherwise=_linear),
    _functional.scaled_dot_product_attention: _directly(
        attention.attend, *_ATTENTION_KEYWORDS, otherwise=_attention
    ),
    _functional.layer_norm: _directly(norms.layer_norm, "weight", "bias", "eps"),
    _functional.softmax: _directly(_softmax, "dim", "_stacklevel", "dtype"),
    _functional.silu: _directly(pointwise.silu, "inplace"),
    _functional.gelu: _directly(pointwise.gelu, "approximate"),
    torch.addmm: _directly(products.addmm, "beta", "alpha"),
    **dict.fromkeys(_methods("matmul", "__matmul__"), _directly(products.matmul)),
    **dict.fromkeys(_methods("mean"), _directly(reductions.mean, "dim", "keepdim", "dtype")),
    **dict.fromkeys(_methods("sum"), _directly(reductions.total, "dim", "keepdim", "dtype")),
    **dict.fromkeys(_methods("pow", "__pow__"), _directly(pointwise.power)),
    **dict.fromkeys(_methods("rsqrt"), _directly(pointwise.inverse_root)),
    **dict.fromkeys(_methods("sigmoid"), _directly(pointwise.sigmoid)),
    **dict.fromkeys((torch.dropout, *(getattr(_functional, n) for n in _DROPOUTS)), _dropout),
    torch.cdist: _distances,
    _functional.multi_head_attention_forward: _from_inside,
    # A checkpoint computes its forward pass again in there.
    **dict.fromkeys((_Tensor.backward, torch.autograd.backward, torch.autograd.grad), _from_inside),
}
_NATIVE_FUNCTIONS = (
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)


def _unless_complex(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if kwargs:
        return _as_operators(mode, function, args, kwargs)
    for each in args:
        if type(each) is complex or (isinstance(each, _Tensor) and each.is_complex()):
            return _as_operators(mode, function, args, kwargs)
    return function(*args)


def _handler_of(function: Any) -> Handler | None:
    is_pythons = type(function) is types.FunctionType and function.__module__.startswith("torch")
    if not (is_pythons or isinstance(function, (*_NATIVE_FUNCTIONS, types.MethodWrapperType))):
        return _as_operators  # an operator or a script, which must not be kept alive
    name = function.__name__
    if not exact.is_exact(name):
        return _HANDLERS.setdefault(function, _as_operators)
    handler = _unless_complex if exact.base_name(name) in exact.ONLY_FOR_REALS else None
    return _HANDLERS.setdefault(function, handler)


class Functions(torch.overrides.TorchFunctionMode):  # type: ignore[misc,name-defined]
    """Makes the calls of torch in its thread invariant, while a call or the lock asks for that."""

    def __init__(self, lock: Switch) -> None:
        super().__init__()
        self._lock = lock
        self.calls = 0

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            handler = _HANDLERS[function]
        except KeyError:
            handler = _handler_of(function)
        if handler is None:
            if not kwargs:
                return function(*args)
            if any(map(kwargs.get, exact.INEXACT_KEYWORDS)):
                handler = _as_operators
        if handler is not None and (self.calls or self._lock.in_place()):
            return handler(self, function, args, kwargs or {})
        return function(*args, **(kwargs or {}))

    # The compiler would fuse what it could see. So it stops at each call, which then runs as it is.
    __torch_function__._torchdynamo_disable = True  # type: ignore[attr-defined]


set_compiler_action(
    [Functions.__torch_function__.__code__, Operators.__torch_dispatch__.__code__], "SKIP", "SKIP"
)
