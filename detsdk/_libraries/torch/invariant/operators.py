"""The mode that sees each of ATen's operators, below autograd, which so needs no change."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from importlib import import_module
from typing import Any

from detsdk._libraries.torch.invariant import (
    attention,
    convolutions,
    draws,
    fourier,
    matrices,
    norms,
    pointwise,
    products,
    recurrent,
    reductions,
    serial,
)
from detsdk._libraries.torch.invariant.kinds import COMPOSITE, Kind, cannot_vary, kind_of
from detsdk._libraries.torch.invariant.tensors import PLAIN_TYPES, Operation, refusal
from detsdk._python import trees
from detsdk._python.modules import loaded
from detsdk.errors import DetsdkError

torch = loaded("torch")
_native = torch._C
OPERATIONS: Mapping[str, Operation] = {
    **products.OPERATIONS,
    **convolutions.OPERATIONS,
    **reductions.OPERATIONS,
    **norms.OPERATIONS,
    **pointwise.OPERATIONS,
    **serial.OPERATIONS,
    **fourier.OPERATIONS,
    **matrices.OPERATIONS,
}
#: These also take the operator, which they run in a way of their own.
_RUNNERS: Mapping[str, Operation] = {
    **dict.fromkeys(attention.FUSED, attention.in_fused_kernel),
    **dict.fromkeys(serial.SERIAL, serial.serially),
    **matrices.RUNNERS,
    "mkldnn_rnn_layer": recurrent.in_fused_kernel,
}
_AUTOCASTS = _native.DispatchKey.AutocastCPU, _native.DispatchKey.AutocastCUDA
_DECOMPOSITIONS = import_module("torch._decomp").decomposition_table


def _tensors_in(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _tensors_in(value)


def _plain(value: Any) -> Any:
    """A subclass that only watches functions has done so by now."""
    return value.as_subclass(torch.Tensor) if isinstance(value, torch.Tensor) else value


class Operators(import_module("torch.utils._python_dispatch").TorchDispatchMode):  # type: ignore[misc]
    """Replaces each operator that rounds, and refuses one that it cannot replace.

    `callers` are the user's function and the operators that are being taken apart for it.
    """

    supports_higher_order_operators = True

    def __init__(self, *callers: Any, operations: Mapping[str, Operation] = OPERATIONS) -> None:
        super().__init__()
        self._callers, self._operations = callers, operations
        is_off = _native._dispatch_tls_is_dispatch_key_excluded
        self._autocasts = [key for key in _AUTOCASTS if not is_off(key)]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # that would import the compiler, which the other mode keeps out already

    def run(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function under this mode. `with mode` would set flags that threads share."""
        _native._push_on_torch_dispatch_stack(self)
        try:
            return function(*args, **kwargs)
        finally:
            _native._pop_torch_dispatch_stack(None)

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if any(each not in PLAIN_TYPES for each in types):
            return NotImplemented  # the subclass turns it into plain operators, which come here
        if not hasattr(operator, "_schema"):
            raise self._refusal(operator)
        with _native.DisableTorchFunction():
            return self._dispatch(operator, args, kwargs or {})

    def _dispatch(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        kind = kind_of(operator)
        if kind.is_composite:
            return self._composed(operator, args, kwargs)
        if kind.draws:
            return draws.draw(operator, kind.name, args, kwargs)
        tensors = list(_tensors_in((*args, *kwargs.values())))
        if cannot_vary(kind, tensors, kwargs):
            return operator(*args, **kwargs)
        if kind.functional is not operator:
            return self._written(operator, kind, args, kwargs)
        if any(each.layout is not torch.strided or each.is_nested for each in tensors):
            raise self._refusal(operator, " for sparse, nested or oneDNN tensors")
        if any(type(each) not in PLAIN_TYPES for each in tensors):
            args, kwargs = trees.replaced((args, kwargs), _plain)
        return self._replaced(operator, kind, args, kwargs)

    def _composed(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """A composite arrives whole in inference mode, below the autocast that its parts expect."""
        with ExitStack() as stack:
            for key in self._autocasts:
                if not _native._dispatch_has_kernel_for_dispatch_key(operator.name(), key):
                    stack.enter_context(_native._SetExcludeDispatchKeyGuard(key, False))
            inner = Operators(*self._callers, operations=self._operations)
            return inner.run(operator._op_dk, COMPOSITE, *args, **kwargs)

    def _written(self, operator: Any, kind: Kind, args: Any, kwargs: dict[str, Any]) -> Any:
        """The result of a form that works in place, or that has outputs."""
        if kind.functional is None:
            raise self._refusal(operator)
        targets = [kwargs[name] for name in kind.outputs] or args[:1]
        inputs = {name: value for name, value in kwargs.items() if name not in kind.outputs}
        options = {each.name for each in kind.functional._schema.arguments if each.kwarg_only}
        for name in {"dtype", "device"} & options:
            if inputs.get(name) is None and "norm" not in kind.name:
                inputs[name] = getattr(targets[0], name)  # a sum is taken in its output's type
        result = self._dispatch(kind.functional, args, inputs)
        for target, part in zip(targets, result if len(targets) > 1 else (result,)):
            if not torch.can_cast(part.dtype, target.dtype):
                operator(*args, **kwargs)  # for torch's own error
            (target.resize_(part.shape) if kind.outputs else target).copy_(part)
        return tuple(targets) if len(targets) > 1 else targets[0]

    def _replaced(self, operator: Any, kind: Kind, args: Any, kwargs: dict[str, Any]) -> Any:
        if operation := self._operations.get(kind.name):
            result = operation(*args, **kwargs)
        elif runner := _RUNNERS.get(kind.name):
            result = runner(operator, *args, **kwargs)
        elif kind.is_pointwise:
            result = pointwise.in_scalar_code(operator, *args, **kwargs)
        else:
            result = self._decomposed(operator, args, kwargs)
        if result is not NotImplemented:
            return result
        plain = operator(*args, **kwargs)  # which raises torch's own error, if there is one
        if any(not each.numel() for each in _tensors_in(args)):
            return plain
        types = ", ".join(dict.fromkeys(str(each.dtype) for each in _tensors_in(args)))
        raise self._refusal(operator, f" for these arguments ({types})")

    def _decomposed(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The result by torch's own definition of the operator in terms of simpler ones."""
        if operator.namespace == "prims":  # each is one call of an ordinary operator
            key = _native.DispatchKey.CompositeExplicitAutograd
            parts = functools.partial(operator._op_dk, key)
        else:
            parts = _DECOMPOSITIONS.get(operator)
        if parts is None or operator in self._callers[1:]:
            raise self._refusal(operator)
        inner = Operators(*self._callers, operator, operations=self._operations)
        return inner.run(parts, *args, **kwargs)

    def _refusal(self, operator: Any, why: str = "") -> DetsdkError:
        """It names what the user called, and then the operator in that."""
        called = torch.overrides.resolve_name(self._callers[0])
        is_same = called is None or str(operator).startswith(called)
        return refusal(operator if is_same else f"{called} ({operator})", why)
