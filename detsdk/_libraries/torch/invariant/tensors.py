"""What the invariant operations share: what they accept, and how they refuse the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from detsdk._python.modules import loaded
from detsdk._random import requests
from detsdk.errors import DetsdkError, UsageError

torch = loaded("torch")
#: Takes an operator's arguments, as ATen has them. Gives NotImplemented for those it cannot take.
Operation = Callable[..., Any]
HALVES = frozenset((torch.bfloat16, torch.float16))
FLOATS = HALVES | {torch.float32, torch.float64}
#: Takes the mode, torch's function, and its arguments.
Handler = Callable[[Any, Any, Any, dict[str, Any]], Any]
PLAIN_TYPES = torch.Tensor, torch.nn.Parameter
_STRIDED = torch.strided
_OUTSIDE_THE_LOCK = "Replace it, or call it inside `with detsdk.lock(batch_invariant=False):`."
_ROW_BY_ROW = (
    "Replace it, or compute fixed tiles of rows instead, with batch_invariant(model, tile=8)."
)


def is_real(x: Any) -> bool:
    """Whether it is a tensor of real floats, whose memory a kernel can read as it is."""
    return (
        type(x) in PLAIN_TYPES
        and x.dtype in FLOATS
        and x.layout is _STRIDED
        and not (x.is_nested or x.is_meta or x.is_neg())
        and x.data_ptr() != 0  # it is empty, or its memory has been freed
    )


def are_alike(first: Any, *others: Any) -> bool:
    """Whether they are all real, of one type and on one device. Any but the first may be None."""
    if not is_real(first):
        return False
    dtype, device = first.dtype, first.device
    for each in others:
        if each is not None and not (
            is_real(each) and each.dtype is dtype and each.device == device
        ):
            return False
    return True


def widened(x: Any) -> Any:
    """A tensor of half precision in float32, and anything else as it is."""
    return x.float() if isinstance(x, torch.Tensor) and x.dtype in HALVES else x


def laid_out_like(x: Any, result: Any) -> Any:
    """A contiguous result in x's order of memory, as torch gives it. A `view` may count on that."""
    if x.is_contiguous() or x.shape != result.shape:
        return result
    return torch.empty_like(x, dtype=result.dtype).copy_(result)


def by_parts(operation: Operation, x: Any, *args: Any) -> Any:
    """A linear operation's result for complex numbers, from their real and imaginary parts."""
    parts = [operation(each, *args) for each in torch.view_as_real(x.resolve_conj()).unbind(-1)]
    return NotImplemented if parts[0] is NotImplemented else torch.complex(*parts)


def refusal(operation: object, why: str = "", fix: str | None = None) -> DetsdkError:
    """The error for an operation whose result could depend on the batch."""
    fix = fix or (_OUTSIDE_THE_LOCK if requests.model_call.get() is None else _ROW_BY_ROW)
    text = f"{operation} cannot be made batch-invariant{why}. {fix}"
    return DetsdkError(text, code="not-invariant")


def training_refusal(
    layer: str, why: str = "its random numbers go to the rows in turn"
) -> Exception:
    """The error for a layer that mixes its rows while it is trained."""
    text = f"{layer} cannot be made batch-invariant in training mode, since {why}."
    return UsageError(f"{text} Call model.eval() first.", code="training-mode")
