"""Comparing the bytes of two arrays of one dtype and shape, and sizing up what differs."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from detsdk._contracts.arrays import Array
from detsdk._values.difference import Difference
from detsdk._values.digest import X87_BYTES, x87_width

_CHUNK = 1 << 20  # elements; keeps the working memory flat however large the arrays are
_MASK = -0.99e9  # -1e9, also after rounding to bfloat16
_HALF_MASK = -6e4  # float16 ends at -65504
_LOWEST = -3e38

#: The largest max|a - b| / max|a| that is still rounding.
_TOLERANCES = {"bfloat16": 5e-2, "float16": 1e-2, "tf32": 1e-2, "float32": 1e-4}


@dataclass(frozen=True)
class Tolerance:
    """What two results may differ by, beyond what their dtype allows."""

    #: The coarsest float type that went into them.
    coarsest: str | None = None
    #: Two ways of computing may choose other NaNs and other masks. One way may not.
    is_same_way: bool = False
    #: For each output, a least max|a|.
    scales: Mapping[str, float] = field(default_factory=dict)


SAME_WAY = Tolerance(is_same_way=True)


def tolerance_of(array: Array, tolerance: Tolerance) -> float:
    """The largest max|a - b| / max|a| that is rounding in a float array."""
    if array.decode or array.dtype == "bfloat16":
        own = _TOLERANCES.get(array.dtype, 0.0)
    else:
        own = _TOLERANCES.get(f"float{np.finfo(array.data.dtype).bits}", 1e-10)
    return max(own, _TOLERANCES.get(tolerance.coarsest or "", 0.0))


def is_float(array: Array) -> bool:
    """Whether it holds real or complex floats."""
    return bool(array.decode) or array.data.dtype.kind in "fc"


@dataclass
class _Sizes:
    max_abs: float = 0.0
    max_rel: float = 0.0
    max_ulp: int | None = None
    non_finite: int = 0
    masks_differ: bool = False
    scale: float = 0.0


def compare_values(
    place: str, first: Array, second: Array, tolerance: Tolerance = SAME_WAY
) -> Difference | None:
    """How two arrays of one dtype and shape differ, or None if their bits are the same."""
    if not first.data.nbytes or all(
        np.array_equal(*map(_bits, pair)) for pair in _chunks(first, second)
    ):
        return None
    has_floats = is_float(first)
    is_integer = not has_floats and first.data.dtype.kind in "iu"
    sizes, differing, start = _Sizes(scale=tolerance.scales.get(place, 0.0)), 0, -1
    for number, (a, b) in enumerate(_chunks(first, second)):
        differs = (_bits(a) != _bits(b)).any(axis=1)
        if has_floats and not tolerance.is_same_way:
            differs &= ~_are_alike(first, a, b)
        differing += int(differs.sum())
        if start < 0 and differing:
            start = number * _CHUNK + int(differs.argmax())
        if has_floats:
            _measure_floats(sizes, first, a[differs], b[differs])
            sizes.scale = max(sizes.scale, _scale(first, a))
        elif is_integer:
            _measure_integers(sizes, a[differs], b[differs])
    if not differing:
        return None
    is_rounding = (
        has_floats
        and not (sizes.non_finite or sizes.masks_differ)
        and sizes.max_abs <= tolerance_of(first, tolerance) * sizes.scale
    )
    has_size = (has_floats or is_integer) and sizes.non_finite < differing
    return Difference(
        place,
        "rounding" if is_rounding else "different",
        "values",
        *_show(first, second, start),
        index=tuple(int(i) for i in np.unravel_index(start, first.data.shape)),
        differing=differing,
        total=int(first.data.size),
        max_abs=sizes.max_abs if has_size else None,
        max_rel=sizes.max_rel if has_size else None,
        max_ulp=sizes.max_ulp,
        error=min(sizes.max_abs / sizes.scale, sys.float_info.max)
        if has_size and sizes.scale
        else None,
        non_finite=sizes.non_finite if has_floats else None,
    )


def _part(array: Array, start: int, stop: int) -> Any:
    data = array.data
    part = (data.reshape(-1) if data.flags.c_contiguous else data.flat)[start:stop]
    return part if part.dtype.isnative else part.astype(part.dtype.newbyteorder())


def _chunks(first: Array, second: Array) -> Iterator[tuple[Any, Any]]:
    for start in range(0, first.data.size, _CHUNK):
        yield _part(first, start, start + _CHUNK), _part(second, start, start + _CHUNK)


def _bits(part: Any) -> Any:
    """One row of unsigned integers for each element."""
    if width := x87_width(part.dtype):
        padded = part.view("uint8").reshape(len(part), -1, width)
        return padded[:, :, :X87_BYTES].reshape(len(part), -1)
    width = next(width for width in (8, 4, 2, 1) if part.itemsize % width == 0)
    return part.view(f"uint{8 * width}").reshape(len(part), part.itemsize // width)


def numbers_of(array: Array, part: Any) -> Any:
    """A part of the array's data in float64, or in a wider type if it needs one."""
    with np.errstate(all="ignore"):  # widening a signalling NaN sets a flag
        if array.decode:
            return array.decode(part)
        return part.astype(np.promote_types(part.dtype, "float64"))


def _is_mask(array: Array, numbers: Any) -> Any:
    return numbers.real <= (_HALF_MASK if array.data.dtype == np.float16 else _MASK)


def _are_alike(array: Array, a: Any, b: Any) -> Any:
    """Where both are NaN, or both a mask: float64 has a lower one than float32."""
    x, y = numbers_of(array, a), numbers_of(array, b)
    with np.errstate(all="ignore"):
        is_lowest = np.maximum(x.real, y.real) <= (_HALF_MASK if a.dtype == np.float16 else _LOWEST)
    return (np.isnan(x) & np.isnan(y)) | is_lowest


def scale_of(array: Array) -> float:
    """The largest magnitude in a float array, against which its errors are measured."""
    parts = (part for part, _ in _chunks(array, array)) if is_float(array) else ()
    return max((_scale(array, part) for part in parts), default=0.0)


def summary_of(array: Array) -> dict[str, float]:
    """The least, mean and largest of the finite real parts."""
    if not (is_float(array) or array.data.dtype.kind in "iub"):
        return {}
    numbers = np.asarray(numbers_of(array, array.data)).real.astype("float64").reshape(-1)
    finite = numbers[np.isfinite(numbers)]
    if not finite.size:
        return {}
    mean = float((finite / finite.size).sum())  # a plain sum of masks would overflow
    return {"min": float(finite.min()), "mean": mean, "max": float(finite.max())}


def _largest(values: Any) -> float:
    return min(float(values.max(initial=0)), sys.float_info.max)  # JSON has no infinity


def _scale(array: Array, part: Any) -> float:
    """The largest magnitude but for infinities and masks, which make any error look small."""
    numbers = numbers_of(array, part)
    with np.errstate(all="ignore"):
        return _largest(np.abs(numbers[np.isfinite(numbers) & ~_is_mask(array, numbers)]))


def _measure_floats(sizes: _Sizes, array: Array, a: Any, b: Any) -> None:
    x, y = numbers_of(array, a), numbers_of(array, b)
    finite = np.isfinite(x) & np.isfinite(y)
    sizes.non_finite += int((~finite).sum())
    if not finite.any():
        return
    x, y = x[finite], y[finite]
    sizes.masks_differ |= bool((_is_mask(array, x) | _is_mask(array, y)).any())
    _measure_gaps(sizes, x, y)
    width = a.itemsize // (2 if a.dtype.kind == "c" else 1)
    if width in (2, 4, 8):
        steps = _distance(_ordered(a[finite], width), _ordered(b[finite], width))
        sizes.max_ulp = max(sizes.max_ulp or 0, int(steps.max()))


def _measure_gaps(sizes: _Sizes, x: Any, y: Any, gaps: Any = None) -> None:
    with np.errstate(all="ignore"):
        gaps = np.abs(x - y) if gaps is None else gaps
        larger = np.maximum(np.abs(x), np.abs(y))
        ratios = np.nan_to_num(gaps / larger, nan=0.0, posinf=2.0)  # 0 / 0, and an overflowed gap
    sizes.max_abs = max(sizes.max_abs, _largest(gaps))
    sizes.max_rel = max(sizes.max_rel, _largest(ratios))


def _measure_integers(sizes: _Sizes, a: Any, b: Any) -> None:
    wide = f"{a.dtype.kind}8"
    gaps = _distance(a.astype(wide), b.astype(wide)).astype("float64")
    _measure_gaps(sizes, a.astype("float64"), b.astype("float64"), gaps)


def _ordered(part: Any, width: int) -> Any:
    """Integers in the floats' own order, with neighbours one apart and both zeros at 0."""
    bits = part.view(f"int{8 * width}").astype("int64")
    magnitude = bits & (2 ** (8 * width - 1) - 1)
    return np.where(bits < 0, -magnitude, magnitude)


def _distance(a: Any, b: Any) -> Any:
    """|a - b| for 64-bit integers, exact where the signed difference would overflow."""
    return np.maximum(a, b).view("uint64") - np.minimum(a, b).view("uint64")


def _show(first: Array, second: Array, position: int) -> tuple[str, str]:
    parts = [_part(array, position, position + 1) for array in (first, second)]
    a, b = (str((numbers_of(first, part) if first.decode else part)[0]) for part in parts)
    if a == b:  # two NaNs
        a, b = (f"{a} (0x{part.tobytes()[::-1].hex()})" for part in parts)
    return a, b
