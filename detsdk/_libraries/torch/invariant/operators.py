"""The mode that sees each of ATen's operators, below autograd, which so needs no change."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any, NamedTuple

from detsdk._libraries.torch.invariant import (
    attention,
    convolutions,
    draws,
    exact,
    norms,
    others,
    pointwise,
    products,
    reductions,
)
from detsdk._libraries.torch.invariant.tensors import PLAIN_TYPES, Operation, refusal
from detsdk._python.modules import loaded

torch = loaded("torch")
_native = torch._C
OPERATIONS: Mapping[str, Operation] = {
    **products.OPERATIONS,
    **convolutions.OPERATIONS,
    **reductions.OPERATIONS,
    **norms.OPERATIONS,
    **pointwise.OPERATIONS,
    **others.OPERATIONS,
}
_COMPOSITE = _native.DispatchKey.CompositeImplicitAutograd
_DECOMPOSITIONS = import_module("torch._decomp").decomposition_table
#: Namespaces of operators that compute nothing, or that only carry values between ranks.
_IDLE = "profiler", "prim"
_COLLECTIVE = "c10d", "_c10d_functional"


class _Kind(NamedTuple):
    """What an operator is, which is worked out once."""

    name: str
    is_exact: bool
    draws: bool
    is_pointwise: bool
    is_composite: bool
    #: The same operator in the form that returns a new result, and the keywords of its outputs.
    functional: Any
    outputs: tuple[str, ...]


@functools.cache
def _kind_of(operator: Any) -> _Kind:
    space, _, name = operator._schema.name.partition("::")
    arguments = operator._schema.arguments
    written = [each for each in arguments if each.alias_info and each.alias_info.is_write]
    outputs = tuple(each.name for each in written if each.kwarg_only)
    is_composite = _native._dispatch_has_kernel_for_dispatch_key(operator.name(), _COMPOSITE)
    if space != "aten":
        is_idle = space in _IDLE or (space in _COLLECTIVE and "reduce" not in name)
        return _Kind(f"{space}.{name}", is_idle, False, False, is_composite, operator, ())
    is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
    functional = _functional_form(operator, name, outputs) if written else operator
    is_pointwise = functional and torch.Tag.pointwise in functional.tags
    return _Kind(
        name,
        is_view or exact.is_exact(name),
        torch.Tag.nondeterministic_seeded in operator.tags and not _has_no_dropout(arguments),
        bool(is_pointwise) or exact.base_name(name) in pointwise.UNTAGGED,
        is_composite,
        functional,
        outputs,
    )


def _has_no_dropout(arguments: Any) -> bool:
    """Attention is tagged as random for its dropout, which is refused where it is met."""
    return any(each.name == "dropout_p" for each in arguments)


def _functional_form(operator: Any, name: str, outputs: tuple[str, ...]) -> Any:
    def signature(overload: Any) -> list[tuple[str, str]]:
        arguments = overload._schema.arguments
        return [(each.name, str(each.type)) for each in arguments if each.name not in outputs]

    packet = getattr(torch.ops.aten, name if outputs else name.removesuffix("_"), None)
    overloads = (getattr(packet, each) for each in packet.overloads()) if packet else ()
    fitting = (each for each in overloads if not each._schema.is_mutable)
    return next((each for each in fitting if signature(each) == signature(operator)), None)


def _tensors_in(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _tensors_in(value)


class Operators(import_module("torch.utils._python_dispatch").TorchDispatchMode):  # type: ignore[misc]
    """Replaces each operator that rounds, and refuses one that it cannot replace."""

    supports_higher_order_operators = True

    def __init__(self, operations: Mapping[str, Operation] = OPERATIONS) -> None:
        super().__init__()
        self._operations = operations

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # that would import the compiler, which the other mode keeps out already

    def run(self, function: Any, *args: Any, **kwargs: Any) -> Any:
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
            return (
                NotImplemented  # the subclass turns it into plain operators, which come back here
            )
        if not hasattr(operator, "_schema"):
            raise refusal(f"The higher-order operator {operator}")
        with _native.DisableTorchFunction():
            return self._dispatch(operator, args, kwargs or {})

    def _dispatch(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        kind = _kind_of(operator)
        if kind.is_composite:  # it arrives whole in inference mode
            return self.run(operator._op_dk, _COMPOSITE, *args, **kwargs)
        if kind.draws and kind.name != "mkldnn_rnn_layer":
            return draws.draw(operator, kind.name, args, kwargs)
        if _cannot_vary(kind, args, kwargs):
            return operator(*args, **kwargs)
        if kind.functional is None:
            raise refusal(operator)
        inputs = {name: value for name, value in kwargs.items() if name not in kind.outputs}
        result = self._replaced(kind.functional, args, inputs)
        if kind.functional is operator:
            return result
        if not kind.outputs:
            return args[0].copy_(result)
        parts = result if len(kind.outputs) > 1 else (result,)
        written = [kwargs[n].resize_(e.shape).copy_(e) for n, e in zip(kind.outputs, parts)]
        return tuple(written) if len(written) > 1 else written[0]

    def _replaced(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        kind = _kind_of(operator)
        if operation := self._operations.get(kind.name):
            result = operation(*args, **kwargs)
        elif kind.name in attention.FUSED:
            result = attention.in_fused_kernel(operator, *args, **kwargs)
        elif kind.name in others.SERIAL:
            result = others.serially(operator, kind.name, *args, **kwargs)
        elif kind.is_pointwise:
            result = pointwise.in_scalar_code(operator, *args, **kwargs)
        else:
            return self._decomposed(operator, args, kwargs)
        if result is not NotImplemented:
            return result
        plain = operator(*args, **kwargs)  # which raises torch's own error, if there is one
        if any(not each.numel() for each in _tensors_in(args)):
            return plain
        kinds = ", ".join(dict.fromkeys(str(each.dtype) for each in _tensors_in(args)))
        raise refusal(operator, f" for these arguments ({kinds})")

    def _decomposed(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The result by torch's own definition of the operator in terms of simpler ones."""
        if operator.namespace == "prims":  # each is one call of an ordinary operator
            parts = functools.partial(
                operator._op_dk, _native.DispatchKey.CompositeExplicitAutograd
            )
        else:
            parts = _DECOMPOSITIONS.get(operator)
        begun = getattr(self, "_begun", ())
        if parts is None or operator in begun:
            raise refusal(begun[0] if begun else operator)
        inner = Operators(self._operations)
        inner._begun = (*begun, operator)
        result = inner.run(parts, *args, **kwargs)
        if result is NotImplemented:
            raise refusal(inner._begun[0])
        return result


def _cannot_vary(kind: _Kind, args: Any, kwargs: dict[str, Any]) -> bool:
    tensors = list(_tensors_in((*args, *kwargs.values())))
    if any(each.is_meta for each in tensors):
        return True
    if kind.is_exact:
        has_two_roundings = kwargs.get("alpha", 1) != 1 or kwargs.get("rounding_mode")
        is_complex = kind.is_pointwise and any(each.is_complex() for each in tensors)
        return not (has_two_roundings or is_complex) or _are_integers(tensors)
    if kind.name.partition(".")[0] in _COLLECTIVE:  # a sum of two has no order
        return _are_integers(tensors) or bool(torch.distributed.get_world_size() <= 2)
    is_foreign = "." in kind.name
    makes_floats = kind.is_pointwise or getattr(kwargs.get("dtype"), "is_floating_point", False)
    return not is_foreign and (not tensors or (_are_integers(tensors) and not makes_floats))


def _are_integers(tensors: list[Any]) -> bool:
    return not any(each.is_floating_point() or each.is_complex() for each in tensors)
