"""Operators whose own kernels take each result alone: additions at indices, pooling, sorting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from detsdk._libraries.torch.invariant.tensors import HALVES, Operation, laid_out_like
from detsdk._python import trees
from detsdk._python.modules import loaded

torch = loaded("torch")
#: Their kernels for a CPU and contiguous float32 compute each result alone, in a fixed order.
_NAMES = """
    index_add index_reduce scatter scatter_add scatter_reduce put cumprod logcumsumexp bincount
    histc col2im _embedding_bag _embedding_bag_forward_only embedding_renorm _cdist_forward
    _pdist_forward _ctc_loss avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d
    grid_sampler_2d grid_sampler_3d _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    _upsample_lanczos2d_aa segment_reduce multilabel_margin_loss_forward
"""
SERIAL = frozenset(_NAMES.split())
#: Elsewhere these add with atomics, or choose their kernel by the batch.
_ONLY_ON_A_CPU = (
    *("index_", "scatter", "put", "cumprod", "logcumsumexp", "bincount", "histc", "_embedding"),
    "segment_reduce",
)


def serially(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """The result of one of the `SERIAL` operators."""
    first, name = args[0], operator.overloadpacket.__name__
    is_moved = not first.is_cpu and name.startswith(_ONLY_ON_A_CPU) and _may_collide(name, args)
    is_half = first.dtype in HALVES and kwargs.get("dtype") is None
    if first.is_complex() and name not in ("index_add", "scatter", "scatter_add", "put", "col2im"):
        return NotImplemented

    def prepared(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        value = value.cpu() if is_moved else value
        value = value.float() if is_half and value.dtype is first.dtype else value
        # With an axis of 1, an image can be contiguous and channels-last at once.
        is_image = value.dim() > 3
        return (
            value.clone(memory_format=torch.contiguous_format) if is_image else value.contiguous()
        )

    def restored(value: Any) -> Any:
        return value.to(
            first.device, first.dtype if is_half and value.is_floating_point() else None
        )

    args, kwargs = trees.replaced((args, kwargs), prepared)
    if name == "index_add" and (alpha := kwargs.pop("alpha", 1)) != 1:  # it could be fused
        args = (*args[:3], (args[3] * alpha).to(args[3].dtype))
    result = operator(*args, **kwargs)
    if isinstance(result, tuple):
        return tuple(map(restored, result))
    return laid_out_like(first, restored(result))


def _may_collide(name: str, args: Sequence[Any]) -> bool:
    """Whether two values can meet in one place. In a mixture of experts they do not."""
    return name != "index_add" or len(args[2].unique()) < args[2].numel()


def _index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Any:
    if not accumulate:
        return torch.ops.aten.index_put(x, indices, values)
    places = torch.ops.aten.index(torch.arange(x.numel(), device=x.device).view(x.shape), indices)
    terms = x.flatten(), 0, places.flatten(), values.expand(places.shape).flatten()
    return serially(torch.ops.aten.index_add.default, *terms).view(x.shape)


def _sort(x: Any, dim: int = -1, descending: bool = False, **options: Any) -> Any:
    """Equal values keep their order, as they do on a CPU in any case."""
    dim, descending = options.get("dim", dim), options.get("descending", descending)
    return torch.sort(x, dim=dim, descending=descending, stable=True)


def _top(x: Any, count: int, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> Any:
    if x.is_cpu or not x.dim() or count > x.shape[dim]:
        return torch.topk(x, count, dim, largest, is_sorted)
    # A GPU chooses among equal values by a kernel that it picks by the batch.
    return tuple(each.narrow(dim, 0, count).contiguous() for each in _sort(x, dim, largest))


def _product(x: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    if not (x.numel() and x.dim()) or x.is_complex():
        return torch.prod(x, dtype=dtype) if x.dim() == 0 else NotImplemented
    x, axis = (x.flatten(), 0) if dim is None else (x, dim)
    last = serially(torch.ops.aten.cumprod.default, x, axis, dtype=dtype).narrow(axis, -1, 1)
    return (last if keepdim else last.squeeze(axis)).clone(memory_format=torch.contiguous_format)


OPERATIONS: dict[str, Operation] = {
    "index_put": _index_put,
    "sort": _sort,
    "topk": _top,
    "prod": _product,
}
