"""How far apart two layers' outputs are, in any layout, and leaving out masks."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from detsdk._contracts.rounding import MOST_CLIPPED

#: An order of axes. The empty one leaves an array as it is.
Axes = tuple[int, ...]
_CHUNK = 1 << 20
_SAMPLE = 96
_MASK = -6e4  # float16 ends at -65504
#: Above that, a mask is at least so many values this low, nearly equal and far below the others.
_FEWEST_MASKED, _MILDEST_MASK = 4, -50.0
_MOST_AXES = 5
#: Rounding makes the largest gap up to about this many times as large as the typical one.
_PEAK = 4


@dataclass(frozen=True)
class Gap:
    """How one array differs from another, relative to the other."""

    #: |a - b| / |b|, or infinity if only one of them has a NaN, an infinity or a mask somewhere.
    error: float
    #: max|a - b| / max|b|.
    peak: float = 0.0
    #: The s for which a is nearest to (1 + s) b.
    slope: float = 0.0

    @property
    def size(self) -> float:
        """The error, or more if it sits in a few elements."""
        return max(self.error, self.peak / _PEAK)


def is_plain(values: Any) -> Any:
    """Where there is a number that is no mask."""
    return (values > _MASK) & (values < np.inf)


def plain(values: Any) -> Any:
    """The values, with zero in place of each NaN, infinity and mask."""
    where = is_plain(values)
    return values if where.all() else np.where(where, values, 0)


def mild_mask(values: Any) -> Any:
    """Where a mask such as -10000 has been put among far smaller numbers. None if there is none."""
    if not values.size or not _MASK < (low := values.min()) < _MILDEST_MASK:
        return None
    masked = values < 0.9 * low
    is_apart = (masked | (np.abs(values) < -low / 10)).all()
    return masked if is_apart and _FEWEST_MASKED <= masked.sum() < values.size else None


def gap_between(a: Any, b: Any) -> Gap:
    """The gap between two arrays of one size, in the order of their elements."""
    a, b = a.reshape(-1), b.reshape(-1)
    whole = _gap(a, b)
    if not whole.error or (masked := mild_mask(b)) is None:
        return whole
    # Beside the mask, any error in the other values would look like rounding.
    return max(whole, _gap(a[~masked], b[~masked]), key=lambda each: each.size)


def _gap(a: Any, b: Any) -> Gap:
    squares = scale = product = peak = top = 0.0
    with np.errstate(all="ignore"):
        for start in range(0, a.size, _CHUNK):
            x, y = (each[start : start + _CHUNK].astype("float64") for each in (a, b))
            if not (is_number := is_plain(x) & is_plain(y)).all():
                p, q = x[~is_number], y[~is_number]
                is_alike = (p == q) | (np.isnan(p) & np.isnan(q)) | (np.maximum(p, q) <= _MASK / 2)
                if not is_alike.all():
                    return Gap(math.inf, math.inf)
                # Large negative numbers are results too, where nothing else is there.
                kept = (
                    is_number if is_number.any() else np.isfinite(x) & np.isfinite(y) & (y > -1e9)
                )
                x, y = x[kept], y[kept]
            x -= y
            squares, scale, product = squares + _dot(x, x), scale + _dot(y, y), product + _dot(x, y)
            peak, top = max(peak, np.abs(x).max(initial=0)), max(top, np.abs(y).max(initial=0))
    if not squares:
        return Gap(0.0)
    if not scale or not math.isfinite(squares + scale):
        return Gap(1.0, 1.0)
    return Gap(math.sqrt(squares / scale), float(peak / top), product / scale)


def _dot(x: Any, y: Any) -> float:
    return float(np.einsum("i,i", x, y))  # without BLAS, whose threads would change the sum


def clipped(values: Any, bounds: tuple[Any, Any] | None) -> Any:
    """The values as a quantizer with a sound range would limit them."""
    if bounds is None or np.ndim(bounds[0]):
        return values
    limited = np.clip(values, *bounds)
    beyond = np.abs(values - limited) > (bounds[1] - bounds[0]) / 255
    return limited if beyond.mean() <= MOST_CLIPPED else values


def layouts(shape: tuple[int, ...]) -> Iterator[Axes]:
    """The array as it is, and with any one axis moved: NHWC for NCHW, or heads before tokens."""
    yield ()
    long = [axis for axis, size in enumerate(shape) if size > 1]
    short = [axis for axis, size in enumerate(shape) if size <= 1]
    seen = {tuple(long)}
    for axis in long if len(long) <= _MOST_AXES else ():
        rest = [each for each in long if each != axis]
        for place in range(len(long)):
            if (order := (*rest[:place], axis, *rest[place:])) not in seen:
                seen.add(order)
                yield (*short, *order)


def arranged(values: Any, axes: Axes) -> Any:
    """The values with their axes in this order."""
    return values.transpose(axes) if axes else values


def sample_of(values: Any) -> Any:
    """A few of the values, from places that depend only on their number."""
    return plain(np.atleast_1d(values).flat[_places(values.size)]).astype("float64")


@functools.lru_cache(maxsize=256)
def _places(size: int) -> Any:
    if size <= _SAMPLE:
        return np.arange(size)
    return (np.arange(_SAMPLE) * (math.sqrt(5) - 1) / 2 % 1 * size).astype("int64")


def spread_of(values: Any) -> tuple[float, float]:
    """Over how many elements, and over how many channels, an array's weight is spread."""
    squares = np.square(plain(np.atleast_1d(values)), dtype="float64")
    if not 0 < (total := squares.sum()) < math.inf:
        return 1.0, 1.0
    squares /= total

    def count(shares: Any) -> float:
        return float(1 / np.square(shares).sum())

    axes = range(squares.ndim)
    # Channels come last, or second.
    channels = [each for each in {axes[-1], *axes[1:2]} if squares.shape[each] > 1]
    sums = (squares.sum(tuple(each for each in axes if each != axis)) for axis in channels)
    distinct = np.unique(sample := sample_of(values)).size
    elements = count(squares) if distinct > sample.size / 2 else min(count(squares), distinct)
    return elements, min([elements, *map(count, sums)])
