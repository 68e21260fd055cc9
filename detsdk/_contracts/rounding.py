"""How much error a sound layer adds, going by the types of its numbers.

Every figure is a root mean square, relative to that of the array.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

#: One rounding. For float32 and float64, which sum in their own type, a whole operation.
NOISE = {
    "float64": 1e-14,
    "float32": 1e-6,
    "tf32": 2.1e-4,
    "float16": 2.1e-4,
    "bfloat16": 1.7e-3,
    "float8_e4m3fn": 2.7e-2,
    "float8_e5m2": 5.4e-2,
}
#: The worst single rounding, in units of the above.
WORST = 2.4
#: How many of a weight's values are enough to tell how it was rounded.
SAMPLE = 4096
#: Beyond this share of clipped values, a quantizer's range is wrong, and not merely tight.
MOST_CLIPPED = 0.05
#: A range that leaves the values fewer levels is too wide, and excuses no more error.
_FEWEST_LEVELS = 48
_HALF_STEP = 12**-0.5


@dataclass(frozen=True)
class Rounding:
    """What a sound operation may add to the exact result of its inputs."""

    #: The coarsest type that it works in.
    precision: str = "float32"
    #: From storing its output.
    own: float = NOISE["float32"]
    #: From its rounded weights, and from what it rounds on the way. The operation may amplify it.
    inner: float = 0.0
    #: The part of that which can scale all of the output alike.
    drift: float = 0.0
    #: For a quantized output, its lowest and highest possible values.
    bounds: tuple[Any, Any] | None = None
    #: For a quantizer: whether it loses far more of its input than a fitting range would.
    is_misfit: bool = False

    @property
    def is_quantized(self) -> bool:
        return self.precision.startswith("int")

    def plus(self, precision: str, noise: float, drift: float = 0.0) -> Rounding:
        """This, with a further source of error."""
        is_coarser = noise > 0 and noise >= max(self.own, self.inner)
        is_integer = precision.startswith("int")
        return replace(
            self,
            precision=precision
            if is_integer or (is_coarser and not self.is_quantized)
            else self.precision,
            inner=math.hypot(self.inner, noise),
            drift=self.drift + drift,
        )

    def with_weights(self, weights: Iterable[tuple[str, Any]]) -> Rounding:
        """This, with weights that were rounded to these types. Integers are centred on zero."""
        result = self
        for dtype, values in weights:
            values = np.asarray(values).reshape(-1)
            values = values[:: len(values) // SAMPLE | 1].astype("float64")
            if "int" in dtype:
                result = result.plus(dtype.removeprefix("u"), step_noise(values, 1.0))
            elif not np.isin(np.abs(np.frexp(values)[0]), (0, 0.5)).all():  # those are exact
                noise = NOISE.get(dtype, 0.0)
                result = result.plus(dtype, noise, WORST * noise / len(np.unique(values)))
        return result

    def quantizing(self, values: Any, levels: int) -> Rounding:
        """This, for an operation that spreads its input over so many levels."""
        span = float(values.max(initial=0)) - float(values.min(initial=0))
        return self.plus("int8", step_noise(values, span / levels))


def is_coarse(dtype: str) -> bool:
    """Whether weights of this type have lost something against float32."""
    return dtype in ("int8", "uint8", "int4", "uint4") or NOISE.get(dtype, 0) > NOISE["float32"]


def of_floats(dtype: str) -> Rounding:
    """The rounding of an output of this type."""
    return Rounding(dtype, NOISE[dtype]) if dtype in NOISE else Rounding()


def of_quantized(values: Any, scale: Any, bounds: tuple[Any, Any], source: Any = None) -> Rounding:
    """The rounding of a quantized output. `source` is what was quantized, if that is all it did."""
    step = _rms(scale)
    if not math.isfinite(step):  # it was calibrated on a mask of infinities
        return Rounding("int8", is_misfit=source is not None)
    is_fixed = abs(bounds[1] - 1) < 0.02  # as after a softmax or a sigmoid
    if values.size >= _FEWEST_LEVELS and not is_fixed:
        span = float(values.max(initial=0)) - float(values.min(initial=0))
        step = min(step, span / _FEWEST_LEVELS)
    own = step_noise(values, step)
    if source is not None and source.size:
        lost = source - np.clip(source, *bounds)
        if np.mean(np.abs(lost) > scale) <= MOST_CLIPPED:
            own = math.hypot(own, _rms(lost) / (_rms(source) or 1.0))
        is_misfit = _rms(source - values) > 3 * own * _rms(source)
        return Rounding("int8", own, bounds=bounds, is_misfit=is_misfit)
    return Rounding("int8", own, bounds=bounds)


def step_noise(values: Any, step: float) -> float:
    """The error of rounding values to multiples of a step."""
    size = _rms(values)
    return min(_HALF_STEP * step / size, 1.0) if size > 0 and math.isfinite(step) else 0.0


def _rms(values: Any) -> float:
    with np.errstate(all="ignore"):
        return math.sqrt(np.square(values, dtype="float64").sum() / max(np.size(values), 1))
