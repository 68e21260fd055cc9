"""How much error a sound stretch of layers may add."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from detsdk._contracts.layers import Computed
from detsdk._contracts.model import CheckSkippedError
from detsdk._contracts.rounding import NOISE, WORST
from detsdk._verify.calls.layers.gaps import (
    Gap,
    gap_between,
    mild_mask,
    plain,
    sample_of,
    spread_of,
)
from detsdk._verify.calls.layers.recording import Recording, Step

#: How many times its expected error a layer may add.
_MARGIN = 3.0
#: The least limit in float32, whose kernels differ more than one rounding does, and for a result.
_LEAST, _LEAST_FOR_RESULT = 20, 100
#: No rounding explains more than this, in float32 and in anything coarser.
_MOST_FINE, _MOST_COARSE = 2e-3, 0.4
_SMALL = 32
#: A layer of more operations than this is a loop over a sequence.
_UNROLLED = 16


@dataclass(frozen=True)
class Limit:
    """The most that rounding explains."""

    precision: str
    error: float
    #: The expected errors that come from the last rounding and from all before it.
    own: float = 0.0
    inner: float = 0.0
    #: The scaling of a whole output that is no matter of chance. None where it is not judged.
    drift: float | None = None

    def exceeded_by(self, gap: Gap, values: Any) -> float | None:
        """The bound that the gap goes beyond, if it does."""
        if gap.size > self.error:
            return self.error
        if self.drift is None or abs(gap.slope) <= self.drift:
            return None
        # Rounding errs in both directions, so it scales many values far less than it moves each.
        elements, channels = spread_of(values)
        chance = 4 * math.sqrt(self.own**2 / elements + self.inner**2 / channels)
        bound = math.hypot(self.drift, chance)
        return bound if abs(gap.slope) > bound else None


class Limits:
    """The limits between the steps of two recordings, of which `led` takes the other's values."""

    def __init__(self, seen: Recording, led: Recording, least: str | None, accepted: float) -> None:
        self._seen, self._led, self._accepted = seen, led, accepted
        #: A precision that the device may use in place of float32.
        self._least = least
        is_quantized = any(each.rounding.is_quantized for each in seen.steps)
        #: A quantized recurrent layer is one operation, so its counterpart is measured as a whole.
        self._looped = _looped(led) if is_quantized else set()
        self._gains = _gains(led, self._looped, is_additive=is_quantized)

    def between(self, seen: int, led: int, pairs: tuple[Collection[int], Collection[int]]) -> Limit:
        """The limit for two steps, given those of each recording that are paired already."""
        stretches = self._seen.stretch(seen, pairs[0]), self._led.stretch(led, pairs[1])
        sides = [
            [recording.steps[each] for each in stretch]
            for recording, stretch in zip((self._seen, self._led), stretches)
        ]
        ends = [side[0] for side in sides]
        earlier = [each for side in sides for each in side[1:] if each.read]
        steps = [*ends, *earlier, *(e for side in sides for e in side[1:] if not e.read)]
        own = math.hypot(*(each.rounding.own for each in ends))
        inner = math.hypot(*(e.rounding.inner for e in steps), *(e.rounding.own for e in earlier))
        coarsest = max(
            (each.rounding for each in steps),
            key=lambda each: (each.is_quantized, NOISE.get(each.precision, 0)),
        ).precision
        if self._least and coarsest == "float32":
            coarsest, inner = self._least, math.hypot(inner, 2 * NOISE[self._least])
        inner *= self._gain(stretches[1])
        expected = math.hypot(own, inner)
        error = _MARGIN * (1 + 2 / math.sqrt(ends[0].size)) * expected
        if coarsest in ("float32", "float64"):
            least = NOISE[coarsest] * (_LEAST_FOR_RESULT if ends[0].place else _LEAST)
            return Limit(coarsest, max(min(max(error, least, 1e-10), _MOST_FINE), self._accepted))
        drift = None
        if coarsest not in NOISE:  # integers clip the largest values, and lose the smallest
            drift = max(0.01 + expected / 2, self._accepted)
        elif not any(each.is_whole_layer for each in steps):
            drift = max(1.5 * NOISE[coarsest] + _drift(steps, earlier), self._accepted)
        return Limit(coarsest, max(min(error, _MOST_COARSE), self._accepted), own, inner, drift)

    def _gain(self, stretch: Sequence[int]) -> float:
        """By how much a stretch amplifies an error that arises anywhere in it."""
        gains: dict[int, float] = {}
        own = {n: self._gains.get(n, 1.0) for n in stretch}
        own.update(dict.fromkeys(self._looped.intersection(stretch[1:]), 1.0))
        for number in sorted(stretch):
            handed = (gains.get(each, 1.0) for each in self._led.steps[number].parents)
            gains[number] = own[number] * max([1.0, *handed])
        # Each step's gain is for the worst of its inputs, so their product overstates a long one.
        most = 3 * max(own.values())
        return max(1.0, min(gains[stretch[0]], most))


def _drift(steps: Sequence[Step], earlier: Sequence[Step]) -> float:
    """A small array, such as a mean, can scale everything that is computed from it."""
    small = (each for each in earlier if each.size < steps[0].size)
    rounded = sum(WORST * each.rounding.own / math.sqrt(each.size) for each in small)
    return rounded + sum(each.rounding.drift for each in steps)


def _looped(recording: Recording) -> set[int]:
    """The steps of layers that loop, without the last of each."""
    steps = ((number, each) for number, each in enumerate(recording.steps) if each.read)
    layers = itertools.groupby(steps, lambda each: (each[1].name, each[1].operation))
    runs = ([number for number, _ in run] for _, run in layers)
    return {number for run in runs if len(run) > _UNROLLED for number in run[:-1]}


def _gains(recording: Recording, looped: Collection[int], *, is_additive: bool) -> dict[int, float]:
    """By how much each step amplifies noise in its inputs, measured by adding some."""
    gains: dict[int, float] = {}
    if not recording.can_be_led:
        return gains
    size = max(1e-3, 4 * max(NOISE.get(e.rounding.precision, 0) for e in recording.steps))
    generator = np.random.Generator(np.random.PCG64(0))
    noise = generator.standard_normal(100_003, "float32") * np.float32(size)

    def shake(number: int, computed: Computed) -> Any:
        step = recording.steps[number]
        if not step.read:
            return None
        own = step.values()
        if math.isfinite(gain := gap_between(computed.values, own).error / size):
            gains[number] = max(gain, gains.get(number, 0.0))
        if number in looped:
            return None
        if not (sample_of(own) % 1).any():  # positions and masks, which are exact
            return own
        draws = np.resize(np.roll(noise, generator.integers(noise.size)), own.shape)
        if (masked := mild_mask(own)) is not None:
            return own + draws * np.where(masked, 0, own)
        # Integers have one step size for a whole array, and floats one for each value.
        return own + draws * (math.sqrt(step.sums[1] / step.size) if is_additive else plain(own))

    # One draw says little about an array of a few values.
    is_small = any(each.read and each.size < _SMALL for each in recording.steps[-3:])
    for _ in range(4 if is_small else 1):
        with suppress(CheckSkippedError):  # it checks its values; the limits stay at their tightest
            recording.again(shake)
    return gains
