"""Additions at indices, sorting, pooling, Fourier transforms and grouped products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from detsdk._libraries.torch.invariant import products
from detsdk._libraries.torch.invariant.tensors import Operation, widened
from detsdk._python import trees
from detsdk._python.modules import loaded

torch = loaded("torch")
#: Their kernels for a CPU and contiguous float32 compute each result alone, in a fixed order.
SERIAL = frozenset(
    (
        *("index_add", "index_reduce", "scatter", "scatter_add", "scatter_reduce"),
        *("cumprod", "logcumsumexp", "bincount", "histc", "col2im"),
        *("_embedding_bag", "_embedding_bag_forward_only", "_cdist_forward", "_pdist_forward"),
        *("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
        *(
            "grid_sampler_2d",
            "grid_sampler_3d",
            "_upsample_bilinear2d_aa",
            "_upsample_bicubic2d_aa",
        ),
    )
)
#: Elsewhere these add with atomics, or choose their kernel by the batch.
_ONLY_ON_A_CPU = "index_", "scatter", "cumprod", "logcumsumexp", "bincount", "histc", "_embedding"
#: By ATen's number: how a transform is scaled, as NumPy calls that for each direction.
_FORWARD_NORMS, _BACKWARD_NORMS = ("backward", "ortho", "forward"), ("forward", "ortho", "backward")


def serially(operator: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    """The result of one of the `SERIAL` operators."""
    first = args[0]
    is_moved = not first.is_cpu and name.startswith(_ONLY_ON_A_CPU) and _may_collide(name, args)

    def prepared(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        # A clone, since with an axis of 1 a tensor can be contiguous and channels-last at once.
        value = widened(value.cpu() if is_moved else value)
        return value.clone(memory_format=torch.contiguous_format)

    def restored(value: Any) -> Any:
        is_narrowed = value.is_floating_point() and first.is_floating_point()
        return value.to(first.device, first.dtype if is_narrowed else None)

    args, kwargs = trees.replaced((args, kwargs), prepared)
    result = operator(*args, **kwargs)
    return tuple(map(restored, result)) if isinstance(result, tuple) else restored(result)


def _may_collide(name: str, args: Sequence[Any]) -> bool:
    """Whether two values can meet in one place. In a mixture of experts they do not."""
    return name != "index_add" or len(args[2].unique()) < args[2].numel()


def _index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Any:
    if not accumulate:
        return torch.ops.aten.index_put(x, indices, values)
    places = torch.ops.aten.index(torch.arange(x.numel(), device=x.device).view(x.shape), indices)
    terms = x.flatten(), 0, places.flatten(), values.expand(places.shape).flatten()
    return serially(torch.ops.aten.index_add.default, "index_add", *terms).view(x.shape)


def _sort(x: Any, dim: int = -1, descending: bool = False, **options: Any) -> Any:
    """Equal values keep their order, as they do on a CPU in any case."""
    dim, descending = options.get("dim", dim), options.get("descending", descending)
    return torch.sort(x, dim=dim, descending=descending, stable=True)


def _top(x: Any, count: int, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> Any:
    if x.is_cpu or not x.dim() or count > x.shape[dim]:
        return torch.topk(x, count, dim, largest, is_sorted)
    # A GPU chooses among equal values by a kernel that it picks by the batch.
    return tuple(each.narrow(dim, 0, count).contiguous() for each in _sort(x, dim, largest))


def _transformed(x: Any, dtype: Any, transform: Any, **options: Any) -> Any:
    """NumPy's transform in doubles, which treats each line alike, on one thread."""
    exact = x.detach().cpu().resolve_conj().to(torch.promote_types(x.dtype, torch.float64))
    return torch.from_numpy(transform(exact.numpy(), **options)).to(x.device, dtype).contiguous()


def _from_real(x: Any, axes: Sequence[int], norm: int, is_onesided: bool) -> Any:
    transform, dtype = np.fft.rfftn if is_onesided else np.fft.fftn, x.dtype.to_complex()
    return _transformed(x, dtype, transform, axes=axes, norm=_FORWARD_NORMS[norm])


def _to_real(x: Any, axes: Sequence[int], norm: int, last_size: int) -> Any:
    sizes = [*(x.shape[each] for each in axes[:-1]), last_size]
    options = {"s": sizes, "axes": axes, "norm": _BACKWARD_NORMS[norm]}
    return _transformed(x, x.dtype.to_real(), np.fft.irfftn, **options)


def _complex(x: Any, axes: Sequence[int], norm: int, is_forward: bool) -> Any:
    transform, norms = (
        (np.fft.fftn, _FORWARD_NORMS) if is_forward else (np.fft.ifftn, _BACKWARD_NORMS)
    )
    return _transformed(x, x.dtype, transform, axes=axes, norm=norms[norm])


def _grouped_product(
    left: Any, right: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    """The rows up to each offset, times that group's matrix: the experts of a mixture."""
    if (
        offs is None
        or bias is not None
        or (left.dim(), right.dim(), len(offs)) != (2, 3, len(right))
    ):
        return NotImplemented
    result, start = left.new_zeros((len(left), right.shape[2])), 0
    is_linear = right.stride(1) == 1  # which is quicker, and is the weights' own choice
    for matrix, end in zip(right, offs.tolist()):
        if end > start:
            rows = left[start:end]
            part = products.linear(rows, matrix.T) if is_linear else products.matmul(rows, matrix)
            if part is NotImplemented:
                return part
            result[start:end], start = part, end
    return result.to(out_dtype)


OPERATIONS: dict[str, Operation] = {
    "index_put": _index_put,
    "sort": _sort,
    "topk": _top,
    "_fft_r2c": _from_real,
    "_fft_c2r": _to_real,
    "_fft_c2c": _complex,
    "_grouped_mm": _grouped_product,
}
