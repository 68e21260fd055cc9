"""What each of ATen's operators is, and whether a call of it could follow the batch."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from detsdk._libraries.torch.invariant import exact, pointwise
from detsdk._libraries.torch.invariant.tensors import HALVES
from detsdk._python.modules import loaded

torch = loaded("torch")
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
#: Namespaces of operators that compute nothing, or that only carry values between ranks.
_IDLE = "profiler", "prim"
_COLLECTIVE = "c10d", "_c10d_functional"


class Kind(NamedTuple):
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
def kind_of(operator: Any) -> Kind:
    """The operator's kind. Its name has a namespace unless it is ATen's."""
    space, _, name = operator._schema.name.partition("::")
    arguments = operator._schema.arguments
    written = [each for each in arguments if each.alias_info and each.alias_info.is_write]
    outputs = tuple(each.name for each in written if each.kwarg_only)
    is_composite = torch._C._dispatch_has_kernel(operator.name()) and (
        torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), COMPOSITE)
    )
    if space != "aten":
        is_idle = space in _IDLE or (space in _COLLECTIVE and "reduce" not in name)
        return Kind(f"{space}.{name}", is_idle, False, False, is_composite, operator, ())
    is_view = operator.is_view or {torch.Tag.inplace_view, torch.Tag.view_copy} & {*operator.tags}
    functional = _functional_form(operator, name, outputs) if written else operator
    is_pointwise = functional and torch.Tag.pointwise in functional.tags
    # Attention and recurrent layers are tagged for their dropout, which is refused where it is met.
    is_layer = any(each.name in ("dropout_p", "num_layers") for each in arguments)
    return Kind(
        name,
        bool(is_view) or exact.is_exact(name),
        torch.Tag.nondeterministic_seeded in operator.tags and not is_layer,
        bool(is_pointwise) or exact.base_name(name) in pointwise.UNTAGGED,
        is_composite,
        functional,
        outputs,
    )


def _functional_form(operator: Any, name: str, outputs: tuple[str, ...]) -> Any:
    def signature(overload: Any, *, is_whole: bool) -> list[tuple[str, str]]:
        """Forms with outputs lack the options that the output's own type and place settle."""
        left_out = outputs if is_whole else (*outputs, "dtype", "layout", "device", "pin_memory")
        arguments = overload._schema.arguments
        return [(each.name, str(each.type)) for each in arguments if each.name not in left_out]

    own_name = name.replace("__i", "__", 1) if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(torch.ops.aten, name if outputs else own_name, None)
    overloads = [getattr(packet, each) for each in packet.overloads()] if packet else []
    wanted = signature(operator, is_whole=True)
    fitting = (
        each
        for is_whole in (True, False)
        for each in overloads
        if not each._schema.is_mutable and signature(each, is_whole=is_whole) == wanted
    )
    return next(fitting, None)


def cannot_vary(kind: Kind, tensors: list[Any], kwargs: dict[str, Any]) -> bool:
    """Whether torch's own kernel is invariant for a call with these tensors and keywords."""
    if any(each.is_meta for each in tensors):
        return True
    if kind.is_exact:
        has_two_roundings = kwargs.get("alpha", 1) != 1 or kwargs.get("rounding_mode")
        is_uneven = exact.base_name(kind.name) in exact.FOR_SOME_TYPES and are_uneven(tensors)
        return not (has_two_roundings or is_uneven) or _are_integers(tensors)
    if kind.name.partition(".")[0] in _COLLECTIVE:  # a sum of two has no order
        return _are_integers(tensors) or bool(torch.distributed.get_world_size() <= 2)
    if "." in kind.name or kind.name == "arange":
        return False
    makes_floats = kind.is_pointwise or getattr(kwargs.get("dtype"), "is_floating_point", False)
    return not tensors or (_are_integers(tensors) and not makes_floats)


def are_uneven(tensors: list[Any]) -> bool:
    """Whether they have types for which those in `exact.FOR_SOME_TYPES` are not invariant.

    An integer is rounded to a half's precision before it multiplies or divides one, unless it is
    its tensor's only element, as the count of a single row's tokens is.
    """
    if any(each.is_complex() for each in tensors):
        return True
    if len(tensors) < 2 or tensors[0].dtype not in HALVES:
        return False
    return tensors[1].numel() == 1 <= tensors[1].dim() and _are_integers(tensors[1:2])


def _are_integers(tensors: list[Any]) -> bool:
    return not any(each.is_floating_point() or each.is_complex() for each in tensors)
