"""Layer, group, instance and batch normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from detsdk._libraries.torch.invariant.kernels import kernels_for
from detsdk._libraries.torch.invariant.kernels.composed import wide_type
from detsdk._libraries.torch.invariant.tensors import Operation, is_real, training_refusal, widened
from detsdk._python.modules import loaded

torch = loaded("torch")


def _suit(x: Any, shape: tuple[int, ...], *parameters: Any) -> bool:
    """Whether x is real, and each parameter is absent or has this shape and a type to match."""
    return is_real(x) and all(
        is_real(each)
        and (each.shape, each.device) == (shape, x.device)
        and each.dtype in (x.dtype, wide_type(x.dtype))
        for each in parameters
        if each is not None
    )


def _statistics(x: Any, weight: Any, *values: Any) -> list[Any]:
    """Autograd expects them in the weight's type on a CPU, and in the wide type elsewhere."""
    dtype = (x if weight is None else weight).dtype if x.is_cpu else wide_type(x.dtype)
    return [each.to(dtype) for each in values]


def _native_layer_norm(x: Any, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    shape, count = tuple(shape), len(shape)
    if not (count and x.shape[-count:] == shape and _suit(x, shape, weight, bias)):
        return NotImplemented
    flat = [each if each is None else each.flatten() for each in (weight, bias)]
    result, *moments = kernels_for(x).layer_norm(x.flatten(-count), flat[0], flat[1], eps)
    kept = (*x.shape[:-count], *[1] * count)
    return result.view(x.shape), *_statistics(x, weight, *(each.view(kept) for each in moments))


def layer_norm(
    x: Any, shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """`torch.nn.functional.layer_norm`, over the last axis."""
    last = x.shape[-1:]
    if not (last and last == tuple(shape) and _suit(x, last, weight, bias)):
        return NotImplemented
    return kernels_for(x).layer_norm(x, weight, bias, eps)[0]


def _by_channel(x: Any, parameter: Any) -> Any:
    return parameter.view(-1, *[1] * (x.dim() - 2))


def _group_norm(
    x: Any, weight: Any, bias: Any, rows: int, channels: int, _: int, groups: int, eps: float
) -> Any:
    if not _suit(x, (channels,), weight, bias):
        return NotImplemented
    grouped = widened(x).reshape(rows, groups, -1)
    result, *moments = kernels_for(x).layer_norm(grouped, None, None, eps)
    result = result.view(x.shape)
    if weight is not None:
        result *= _by_channel(x, weight)
    if bias is not None:
        result += _by_channel(x, bias)
    moments = [each[..., 0] if x.is_cpu else each[..., 0].to(x.dtype) for each in moments]
    return torch.empty_like(x).copy_(result), *(
        _statistics(x, weight, *moments) if x.is_cpu else moments
    )


def _batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, _: float, eps: float
) -> Any:
    if x.dim() < 2 or not _suit(x, x.shape[1:2], weight, bias, mean, variance):
        return NotImplemented
    if training and len(x) == 1 and mean is None:  # as which an instance norm arrives
        result, *moments = _group_norm(x, weight, bias, 1, x.shape[1], 0, x.shape[1], eps)
        return result, *_statistics(x, weight, *(each[0] for each in moments))
    if training or mean is None or variance is None:
        raise training_refusal("batch_norm", "it takes its statistics from the batch")
    scale = (variance.double() + eps).sqrt().reciprocal()
    scale = scale if weight is None else scale * weight
    shift = -mean * scale if bias is None else bias - mean * scale
    scale, shift = (_by_channel(x, each.to(wide_type(x.dtype))) for each in (scale, shift))
    nothing = _statistics(x, mean, scale.new_empty(0), scale.new_empty(0))
    return (x * scale).add_(shift).to(x.dtype), *nothing


def _cudnn_batch_norm(x: Any, *args: Any) -> Any:
    results = _batch_norm(x, *args)
    return results if results is NotImplemented else (*results, x.new_empty(0, dtype=torch.uint8))


OPERATIONS: dict[str, Operation] = {
    "native_layer_norm": _native_layer_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    "cudnn_batch_norm": _cudnn_batch_norm,
}
