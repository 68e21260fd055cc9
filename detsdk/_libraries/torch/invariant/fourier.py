"""Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from detsdk._libraries.torch.invariant.tensors import Operation
from detsdk._python.modules import loaded

torch = loaded("torch")
#: By ATen's number: how a transform is scaled, as NumPy calls that for each direction.
_FORWARD_NORMS, _BACKWARD_NORMS = ("backward", "ortho", "forward"), ("forward", "ortho", "backward")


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


OPERATIONS: dict[str, Operation] = {
    "_fft_r2c": _from_real,
    "_fft_c2r": _to_real,
    "_fft_c2c": _complex,
}
