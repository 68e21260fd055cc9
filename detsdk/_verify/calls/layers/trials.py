"""Running one model on the other's intermediate values, and pairing their layers on the way."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from detsdk._values.flatten import Leaves
from detsdk._verify.calls.layers import gaps
from detsdk._verify.calls.layers.gaps import Axes, Gap
from detsdk._verify.calls.layers.limits import Limit, Limits
from detsdk._verify.calls.layers.recording import Recording

#: Unrelated arrays are further apart than this.
NEAR = 0.7
#: How many arrays of one size, on either side of the last paired one, are looked at.
_WINDOW = 96
_COMPARED_IN_FULL = 3


@dataclass(frozen=True)
class Link:
    """A step of each recording, and the order of the seen one's axes in which they line up."""

    seen: int
    led: int
    axes: Axes = ()
    #: The shape that it is given first, where it holds several of the led one's axes in one.
    split: tuple[int, ...] = ()


@dataclass(frozen=True)
class Pair:
    """Two linked steps, as they compare when both had the same values to start from."""

    link: Link
    gap: Gap
    limit: Limit
    #: The bound that the gap goes beyond, if it does.
    exceeded: float | None


@dataclass
class Trial:
    """One run of the led model."""

    #: By the led step: those that went on with the other model's values.
    pairs: dict[int, Pair] = field(default_factory=dict)
    #: For each other step, the nearest array, if it is not unrelated. And each result that differs.
    misses: dict[int, Pair] = field(default_factory=dict)
    #: The seen steps of `pairs`.
    seen: set[int] = field(default_factory=set)

    def agreeing(self) -> set[int]:
        """The led steps that are within rounding of the other model."""
        return {number for number, pair in self.pairs.items() if pair.exceeded is None}

    def explained(self) -> set[int]:
        """The seen steps that the led model arrives at, other than by being given them."""
        given = {pair.link.seen for pair in self.pairs.values() if pair.exceeded is not None}
        return self.seen - given


class Trials:
    """Leads one recorded model along the values of another."""

    def __init__(
        self,
        seen: Recording,
        led: Recording,
        limits: Limits,
        results: Mapping[str, Link],
        floats_in: Callable[[Leaves], Mapping[str, Any]],
    ) -> None:
        self.seen, self.led, self.results = seen, led, results
        self._limits, self._floats_in = limits, floats_in
        self._by_size: dict[int, list[int]] = defaultdict(list)
        for number, step in enumerate(seen.steps):
            if step.read and not step.place:
                self._by_size[step.size].append(number)
        self._samples: dict[int, tuple[list[Axes], Any]] = {}

    def run(self, imposed: Mapping[int, Link]) -> Trial:
        """Pair each step with an array that is within rounding of it, or else as `imposed`."""
        trial, latest = Trial(), 0

        def lead(number: int, values: Any) -> Any:
            nonlocal latest
            if number in imposed:
                pair: Pair | None = self._compared(imposed[number], values, trial)
            elif self.led.steps[number].read:
                pair = self._nearest(number, values, trial, latest)
            else:
                return None
            if pair is None or (pair.exceeded is not None and number not in imposed):
                trial.misses.update({number: pair} if pair else {})
                return None
            trial.pairs[number] = pair
            trial.seen.add(latest := pair.link.seen)
            other = self.lined_up(pair.link)
            # A narrower type has a mask of its own, which means the same.
            return other if pair.exceeded else np.where(gaps.is_plain(values), other, values)

        if self.led.can_be_led:
            result = self.led.again(lambda number, computed: lead(number, computed.values))
        else:
            result = self.led.result
            for number, step in enumerate(self.led.steps):
                if step.read and not step.place:
                    lead(number, step.values())
        floats = self._floats_in(result)
        for place, link in self.results.items():
            shape = self.led.steps[link.led].shape
            values = floats[place] if place in floats else np.full(shape, np.nan)
            pair = self._compared(
                link, values if values.shape == shape else np.full(shape, np.nan), trial
            )
            (trial.pairs if pair.exceeded is None else trial.misses)[link.led] = pair
        return trial

    def lined_up(self, link: Link) -> Any:
        """The seen step's values, in the shape of the led one's."""
        values = self.seen.steps[link.seen].values()
        values = gaps.arranged(values.reshape(link.split or values.shape), link.axes)
        return values.reshape(self.led.steps[link.led].shape)

    def apart(self, link: Link) -> Gap:
        """How far apart two steps are when each model is left alone."""
        return gaps.gap_between(self.lined_up(link), self.led.steps[link.led].values())

    def _compared(self, link: Link, values: Any, trial: Trial) -> Pair:
        bounds = self.seen.steps[link.seen].rounding.bounds
        gap = gaps.gap_between(self.lined_up(link), gaps.clipped(values, bounds))
        limit = self._limits.between(link.seen, link.led, (trial.seen, trial.pairs))
        return Pair(link, gap, limit, limit.exceeded_by(gap, values))

    def _nearest(self, led: int, values: Any, trial: Trial, latest: int) -> Pair | None:
        def rank(seen: int, error: float) -> tuple[float, bool, int]:
            return error, seen in trial.seen, abs(seen - latest)

        found = sorted(self._alike(led, values, latest), key=lambda e: rank(e[1].seen, e[0]))
        links = [link for error, link in found[:_COMPARED_IN_FULL] if error <= 2 * found[0][0]]
        pairs = [self._compared(link, values, trial) for link in links]
        best = min(pairs, key=lambda e: rank(e.link.seen, e.gap.error), default=None)
        if best and best.exceeded is not None and best.link.seen in trial.seen:
            # A wrong activation can be nearer to its own input than to the right one.
            unpaired = (link for _, link in found if link.seen not in trial.seen)
            return self._compared(next(unpaired, best.link), values, trial)
        return best

    def _alike(self, led: int, values: Any, latest: int) -> Iterator[tuple[float, Link]]:
        """The arrays that a sample shows to be related, with the sample's error."""
        numbers = self._by_size.get(values.size, [])
        middle = bisect.bisect(numbers, latest)
        numbers = numbers[max(0, middle - _WINDOW) : middle + _WINDOW]
        if not numbers:
            return
        own, samples = gaps.sample_of(values), [self._samples_of(each) for each in numbers]
        distances = np.square(np.concatenate([rows for _, rows in samples]) - own).sum(axis=1)
        errors = np.sqrt(distances / max(np.square(own).sum(), 1e-300))
        rows = [(seen, axes) for seen, (all_, _) in zip(numbers, samples) for axes in all_]
        for row in np.flatnonzero(errors < NEAR):
            yield float(errors[row]), Link(rows[row][0], led, rows[row][1])
        # An exported LSTM has an axis for its two directions, which others join to the features.
        fewer = [n for n, e in enumerate(numbers) if len(self.seen.steps[e].shape) < values.ndim]
        for axes in list(gaps.layouts(values.shape))[1:] if fewer else ():
            own = gaps.sample_of(moved := gaps.arranged(values, axes))
            distances = np.square(np.stack([samples[n][1][0] for n in fewer]) - own).sum(axis=1)
            errors = np.sqrt(distances / max(np.square(own).sum(), 1e-300))
            back = tuple(np.argsort(axes).tolist())
            for row in np.flatnonzero(errors < NEAR):
                yield float(errors[row]), Link(numbers[fewer[row]], led, back, moved.shape)

    def _samples_of(self, seen: int) -> tuple[list[Axes], Any]:
        if seen not in self._samples:
            values = self.seen.steps[seen].values()
            layouts = list(gaps.layouts(values.shape))
            rows = [gaps.sample_of(gaps.arranged(values, axes)) for axes in layouts]
            self._samples[seen] = layouts, np.stack(rows)
        return self._samples[seen]
