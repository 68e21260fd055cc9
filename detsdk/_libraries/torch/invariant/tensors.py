"""What the invariant operations share: what they accept, and how they refuse the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from detsdk._python.modules import loaded
from detsdk.errors import DetsdkError

torch = loaded("torch")
#: Takes an operator's arguments, as ATen has them. Gives NotImplemented for those it cannot take.
Operation = Callable[..., Any]
FLOATS = frozenset((torch.float32, torch.bfloat16, torch.float16, torch.float64))
PLAIN_TYPES = torch.Tensor, torch.nn.Parameter
_STRIDED = torch.strided
ROW_BY_ROW = (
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
    is_half = isinstance(x, torch.Tensor) and x.dtype in (torch.bfloat16, torch.float16)
    return x.float() if is_half else x


def refusal(operation: object, why: str = "", fix: str = ROW_BY_ROW) -> DetsdkError:
    """The error for an operation whose result could depend on the batch."""
    text = f"{operation} cannot be made batch-invariant{why}. {fix}"
    return DetsdkError(text, code="not-invariant")
