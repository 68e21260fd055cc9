"""The mode that sees each of torch's functions as Python calls it.

It costs a tenth of what the operators' mode does, so the calls that fill a model's time end here.
"""

from __future__ import annotations

import functools
import types
from typing import Any

from detsdk._libraries.torch.invariant import (
    attention,
    compilers,
    composites,
    exact,
    norms,
    pointwise,
    products,
    reductions,
)
from detsdk._libraries.torch.invariant.composites import as_operators
from detsdk._libraries.torch.invariant.kinds import are_uneven
from detsdk._libraries.torch.invariant.operators import OPERATIONS, Operators
from detsdk._libraries.torch.invariant.tensors import FLOATS, PLAIN_TYPES, Handler, Operation
from detsdk._libraries.torch.invariant.weights import as_linear, in_one_layout
from detsdk._libraries.torch.tracing import set_compiler_action
from detsdk._python.modules import loaded
from detsdk._python.patches import Switch

torch = loaded("torch")
_native, _functional, _Tensor = torch._C, torch.nn.functional, torch.Tensor
_dispatch_modes, _is_autocast = _native._len_torch_dispatch_stack, _native._is_any_autocast_enabled
_jit_trace, _transform = _native._get_tracing_state, _native._functorch.peek_interpreter_stack
_forward_gradients, _WithoutModes = torch.autograd.forward_ad, _native.DisableTorchFunction


def _is_watched(args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether autograd, autocast, a tracer or a subclass must see this call."""
    if _dispatch_modes() or _is_autocast() or _jit_trace() or _transform() is not None:
        return True
    records = torch.is_grad_enabled()
    for each in (*args, *kwargs.values()) if kwargs else args:
        if type(each) in PLAIN_TYPES:
            if records and each.requires_grad:
                return True
        elif hasattr(each, "__torch_function__"):
            return True
    return bool(_forward_gradients._current_level >= 0)


def _directly(operation: Operation, *keywords: str) -> Handler:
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
        return composites.HANDLERS.get(function, as_operators)(mode, function, args, kwargs)

    return handle


def _softmax(x: Any, dim: Any = None, _stacklevel: int = 3, dtype: Any = None) -> Any:
    return OPERATIONS["_softmax"](x if dtype is None else x.to(dtype), dim)


def _log_softmax(x: Any, dim: Any = None, _stacklevel: int = 3, dtype: Any = None) -> Any:
    return reductions.log_softmax(x, dim, dtype)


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


_WITH_LINEAR = "multi_head_attention_forward", "linear_cross_entropy"
_ATTENTION_KEYWORDS = "attn_mask", "dropout_p", "is_causal", "scale", "enable_gqa"
_LINEAR = _directly(products.linear, "bias")
#: None stands for calling the function as it is. Functions are added as they are first met.
_HANDLERS: dict[Any, Handler | None] = {
    **composites.HANDLERS,
    _functional.linear: in_one_layout(_LINEAR),
    _functional.scaled_dot_product_attention: _directly(attention.attend, *_ATTENTION_KEYWORDS),
    _functional.layer_norm: _directly(norms.layer_norm, "weight", "bias", "eps"),
    _functional.softmax: _directly(_softmax, "dim", "_stacklevel", "dtype"),
    _functional.log_softmax: _directly(_log_softmax, "dim", "_stacklevel", "dtype"),
    _functional.silu: _directly(pointwise.silu, "inplace"),
    _functional.gelu: _directly(pointwise.gelu, "approximate"),
    torch.addmm: as_linear(_LINEAR, _directly(products.addmm, "beta", "alpha"), has_bias=True),
    **dict.fromkeys(
        _methods("matmul", "__matmul__"), as_linear(_LINEAR, _directly(products.matmul))
    ),
    **dict.fromkeys(_methods("mean"), _directly(reductions.mean, "dim", "keepdim", "dtype")),
    **dict.fromkeys(_methods("sum"), _directly(reductions.total, "dim", "keepdim", "dtype")),
    **dict.fromkeys(_methods("pow", "__pow__"), _directly(pointwise.power)),
    **dict.fromkeys(_methods("rsqrt"), _directly(pointwise.inverse_root)),
    **dict.fromkeys(_methods("sigmoid"), _directly(pointwise.sigmoid)),
    **dict.fromkeys(_methods("softmax"), _directly(reductions.softmax, "dim", "dtype")),
    **dict.fromkeys(_methods("log_softmax"), _directly(reductions.log_softmax, "dim", "dtype")),
    **dict.fromkeys(_methods("bmm"), _directly(OPERATIONS["bmm"])),
    **{getattr(_functional, n): _from_inside for n in _WITH_LINEAR if hasattr(_functional, n)},
    # A checkpoint computes its forward pass again in there.
    **dict.fromkeys((_Tensor.backward, torch.autograd.backward, torch.autograd.grad), _from_inside),
}
_NATIVE_FUNCTIONS = (
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)


def _by_types(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if kwargs:
        return as_operators(mode, function, args, kwargs)
    for each in args:
        if type(each) is complex:
            return as_operators(mode, function, args, kwargs)
        if isinstance(each, _Tensor) and each.dtype not in FLOATS:
            tensors = [each for each in args if isinstance(each, _Tensor)]
            if compilers.is_being_captured() or are_uneven(tensors):
                return as_operators(mode, function, args, kwargs)
    return function(*args)


def _handler_of(function: Any) -> Handler | None:
    is_pythons = type(function) is types.FunctionType and str(function.__module__).startswith(
        "torch."
    )
    if not (is_pythons or isinstance(function, (*_NATIVE_FUNCTIONS, types.MethodWrapperType))):
        return as_operators  # such as an operator, which must not be kept alive
    name = function.__name__
    if not exact.is_exact(name):
        return _HANDLERS.setdefault(function, as_operators)
    handler = _by_types if exact.base_name(name) in exact.FOR_SOME_TYPES else None
    return _HANDLERS.setdefault(function, handler)


def _is_on() -> bool:
    """Whether this thread's calls of torch are being made invariant."""
    modes = map(_native._get_function_stack_at, range(_native._len_torch_function_stack()))
    return any(type(each) is Functions and (each.calls or each._lock.in_place()) for each in modes)


class Functions(torch.overrides.TorchFunctionMode):  # type: ignore[misc,name-defined]
    """Makes the calls of torch in its thread invariant, while a call or the lock asks for that."""

    def __init__(self, lock: Switch) -> None:
        super().__init__()
        self._lock = lock
        self.calls = 0
        compilers.take_over(_is_on)

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            handler = _HANDLERS[function]
        except KeyError:
            handler = _handler_of(function)
        if handler is None:
            if not kwargs:
                return function(*args)
            if any(map(kwargs.get, exact.INEXACT_KEYWORDS)):
                handler = as_operators
        if handler is not None and (self.calls or self._lock.in_place()):
            return handler(self, function, args, kwargs or {})
        return function(*args, **(kwargs or {}))

    # The compiler would fuse what it could see. So it stops at each call, which then runs as it is.
    __torch_function__._torchdynamo_disable = True  # type: ignore[attr-defined]


set_compiler_action(
    [Functions.__torch_function__.__code__, Operators.__torch_dispatch__.__code__], "SKIP", "SKIP"
)
