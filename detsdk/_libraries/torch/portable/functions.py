"""Stand-ins for those of MKL's functions that start from `rcpps` or `rsqrtps`.

Intel and AMD answer these two instructions differently. tools/find_approximations.py lists the
operations that reach them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from detsdk._libraries.torch.arrays import numpy_view
from detsdk._python.modules import loaded

torch = loaded("torch")
Original = Callable[[], Any]
_BOTH, _DOUBLE = (torch.float32, torch.float64), (torch.float64,)
_FUNCTIONS = {
    "sqrt": (np.sqrt, _BOTH),
    "asin": (np.arcsin, _BOTH),
    "acos": (np.arccos, _BOTH),
    "atan": (np.arctan, _BOTH),
    "tan": (np.tan, _BOTH),
    "log": (np.log, _DOUBLE),
    "log2": (np.log2, _BOTH),
    "log10": (np.log10, _BOTH),
}


def _as_float(tensor: Any) -> Any:
    is_integer = not (tensor.is_floating_point() or tensor.is_complex())
    return tensor.to(torch.get_default_dtype()) if is_integer else tensor


def _computed(function: Any, tensor: Any) -> Any:
    result = torch.empty_like(tensor)
    with np.errstate(all="ignore"):
        function(numpy_view(tensor), out=numpy_view(result))
    return result


def _fresh(function: Any, dtypes: Any, original: Original, tensor: Any) -> Any:
    tensor = _as_float(tensor)
    return _computed(function, tensor) if tensor.dtype in dtypes and tensor.numel() else original()


def _into(function: Any, dtypes: Any, original: Original, tensor: Any, **_: Any) -> Any:
    """Compute in place, or into `out`. torch's kernel runs too, to check and shape the output."""
    values = _fresh(function, dtypes, lambda: None, tensor)
    return original() if values is None else original().copy_(values)


def _power(root: Any, original: Original, tensor: Any, exponent: Any, **_: Any) -> Any:
    is_root = type(exponent) is float and exponent == 0.5
    return root(np.sqrt, _BOTH, original, tensor) if is_root else original()


def _logit(form: Any, original: Original, tensor: Any, eps: Any = None, **_: Any) -> Any:
    def logit(values: Any, out: Any) -> None:
        if eps is not None and eps >= 0:
            values = np.where(values < eps, eps, np.minimum(values, 1 - eps))
        np.log(values / (1 - values), out=out)

    return form(logit, _DOUBLE, original, tensor)


def _cholesky(operator: Any, original: Original, matrix: Any, *args: Any, **options: Any) -> Any:
    """Factorise float32 in float64, since only the float32 kernel has the approximation."""
    if matrix.dtype is not torch.float32:
        return original()
    outs = [options.pop(name) for name in ("out", "L", "info") if name in options]
    found = operator(matrix.double(), *args, **options)
    results = (found[0].float(), found[1]) if isinstance(found, tuple) else (found.float(),)
    if outs:
        original()
        results = tuple(out.copy_(each) for out, each in zip(outs, results))
    return results if len(results) > 1 else results[0]


KERNELS: dict[str, Callable[..., Any]] = {
    **{
        name + suffix: functools.partial(form, *how)
        for name, how in _FUNCTIONS.items()
        for suffix, form in (("", _fresh), ("_", _into), (".out", _into))
    },
    "pow.Tensor_Scalar": functools.partial(_power, _fresh),
    "pow_.Scalar": functools.partial(_power, _into),
    "pow.Tensor_Scalar_out": functools.partial(_power, _into),
    "logit": functools.partial(_logit, _fresh),
    "logit_": functools.partial(_logit, _into),
    "logit.out": functools.partial(_logit, _into),
    **{
        name + suffix: functools.partial(_cholesky, getattr(torch.ops.aten, name).default)
        for name, out in (("cholesky", ".out"), ("linalg_cholesky_ex", ".L"))
        for suffix in ("", out)
        if hasattr(torch.ops.aten, name)
    },
}
