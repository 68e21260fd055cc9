"""Recording two sides, choosing the one to lead, and judging what the search has found."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detsdk._contracts.arrays import Array
from detsdk._contracts.rounding import NOISE, of_floats
from detsdk._values.arrays import Tolerance, is_float, numbers_of
from detsdk._values.flatten import Leaves
from detsdk._verify.calls.layers.gaps import gap_between
from detsdk._verify.calls.layers.limits import Limits
from detsdk._verify.calls.layers.recording import Recording, Side, Store, capabilities
from detsdk._verify.calls.layers.search import Findings, Search
from detsdk._verify.calls.layers.trials import Link, Trials

#: Lines up the trusted side's result and the tested side's.
LineUp = Callable[[Leaves, Leaves], tuple[Leaves, Leaves]]
#: A watched run that is this close to the plain one is the same computation.
_SAME = 1e-5
#: Results that are further apart are different, whatever the cause: in float32, and if coarser.
_MOST_FINE, _MOST_COARSE = 1e-2, 0.5
#: A shortcut that costs a layer more than this is a fault.
_MOST_FOR_SHORTCUT = 0.3


@dataclass(frozen=True)
class Comparison:
    """What the layers of two sides have shown."""

    #: The trusted side and the tested one.
    sides: tuple[Side, Side]
    #: Both None if the layers of either side cannot be seen.
    trials: Trials | None = None
    findings: Findings | None = None
    #: Whether rounding in each layer accounts for all of the difference between the results.
    is_rounding: bool = False
    notes: tuple[str, ...] = ()

    @property
    def has_fault(self) -> bool:
        """Whether some layer was shown to add more than rounding."""
        is_led = self.trials is not None and self.trials.led.can_be_led
        return is_led and self.findings is not None and bool(self.findings.faults)

    def why_it_is_rounding(self) -> str:
        """A note for results that differ by more than their own type explains."""
        assert self.findings
        pairs = self.findings.trial.pairs.values()
        most = max(pairs, key=lambda each: each.gap.size)
        return (
            f"The results differ by rounding that has added up: at each of the {len(pairs):,} "
            f"points that were compared, the error added is within {most.limit.precision} rounding "
            f"(at most {most.gap.size:.1e})."
        )


def comparing(
    trusted: Side,
    tested: Side,
    line_up: LineUp,
    tolerance: Tolerance,
    accepted: float | None = None,
) -> Comparison:
    """Compare two sides. With `accepted`, which any layer may add, the layers give the verdict."""
    sides, store = (trusted, tested), Store()

    apart = _distance(*_lined_up(line_up, trusted.result, tested.result))
    recordings, faithful = zip(*(_recorded(side, store, apart) for side in sides))
    if closed := [each.side.name for each in recordings if each.is_empty]:
        note = f"Only the results were compared, since the layers of {closed[0]} cannot be seen."
        return Comparison(sides, notes=(note,) * (len(closed) == 1))
    if not all(faithful):
        note = (
            f"Only the results were compared, since {sides[faithful.index(False)].name} gives "
            "another result while its layers are watched. Look at how it is compiled or fused."
        )
        return Comparison(sides, notes=(note,))
    coarsest = max(map(_coarseness, recordings))
    if tolerance.coarsest != "tf32" and NOISE.get(tolerance.coarsest or "", 0) > max(
        coarsest, NOISE["float32"]
    ):
        note = (
            f"Only the results were compared, since the {tolerance.coarsest} layers cannot be seen."
        )
        return Comparison(sides, notes=(note,))

    def searched(both: Sequence[Recording]) -> Comparison:
        is_near = apart <= (_MOST_COARSE if coarsest > NOISE["float32"] else _MOST_FINE)
        found = _searched(both, line_up, tolerance, accepted or 0.0)
        return replace(found, is_rounding=found.is_rounding and is_near)

    taken = [(e.shortcut, e.name) for each in recordings for e in each.steps if e.shortcut]
    if not taken:
        return searched(recordings)
    shortcut, name = max(taken, key=lambda each: each[0].error)
    # Wider limits would hide faults, so the layers are judged as they would be without it.
    found = None if accepted is None else searched([e.without_shortcuts() for e in recordings])
    if found is None or (shortcut.error > _MOST_FOR_SHORTCUT and not found.has_fault):
        found = replace(searched(recordings), is_rounding=False)
    note = (
        f"{shortcut.cause}. That adds an error of up to {shortcut.error:.1e}, in {name}. "
        f"To avoid it, {shortcut.fix}."
    )
    return replace(found, notes=(note, *found.notes))


def _lined_up(
    line_up: LineUp, first: Leaves, second: Leaves
) -> tuple[dict[str, Any], dict[str, Any]]:
    a, b = map(_floats, line_up(first, second))
    places = [each for each in a if each in b and a[each].shape == b[each].shape]
    return {each: a[each] for each in places}, {each: b[each] for each in places}


def _searched(
    recordings: Sequence[Recording], line_up: LineUp, tolerance: Tolerance, accepted: float
) -> Comparison:
    sides = recordings[0].side, recordings[1].side
    led = min(recordings, key=lambda each: (not each.can_be_led, _coarseness(each)))
    seen = recordings[led is recordings[0]]

    def results_of(led_result: Leaves) -> tuple[dict[str, Any], dict[str, Any]]:
        if led is recordings[1]:
            return _lined_up(line_up, seen.result, led_result)
        return _lined_up(line_up, led_result, seen.result)[::-1]

    kinds = line_up(*(each.result for each in recordings))[1]
    results, (of_seen, of_led) = {}, results_of(led.result)
    for place in of_seen:
        rounding = of_floats(getattr(kinds[place], "dtype", ""))
        first = seen.add_result(place, of_seen[place], rounding)
        results[place] = Link(first, led.add_result(place, of_led[place], rounding))
    limits = Limits(seen, led, "tf32" if tolerance.coarsest == "tf32" else None, accepted)
    trials = Trials(seen, led, limits, results, lambda e: results_of(e)[1])
    findings = Search(trials).findings()
    is_sound = led.can_be_led and bool(results) and not findings.faults
    notes = []
    if is_sound and not findings.is_complete:
        notes.append("Too many layers differ between the two to try each, so the results decide.")
    is_rounding = is_sound and findings.is_complete
    return Comparison(sides, trials, findings, is_rounding, tuple(notes))


def _recorded(side: Side, store: Store, apart: float) -> tuple[Recording, bool]:
    """The plainest recording that gives the side's own result, and whether there is one."""
    own = _floats(side.result)
    tried: list[tuple[float, Recording]] = []
    for depth in range(max(each.depths() for each in capabilities()) if capabilities() else 1):
        recording = Recording(side, depth, store)
        error = _distance(_floats(recording.result), own)
        if error <= _SAME or (math.isfinite(error) and error <= min(apart, 1) / 10):
            return recording, True
        tried.append((error, recording))
    error, recording = min(tried, key=lambda each: each[0])
    # Fused operations skip roundings, so in a coarse type no watched run need give the same bits.
    noise = math.hypot(*(each.rounding.own for each in recording.steps if each.read))
    return recording, error <= 2 * noise


def _coarseness(recording: Recording) -> float:
    roundings = (each.rounding for each in recording.steps if not each.place)
    return max(1.0 if each.is_quantized else NOISE.get(each.precision, 0.0) for each in roundings)


def _floats(leaves: Leaves) -> dict[str, Any]:
    arrays = {place: e for place, e in leaves.items() if isinstance(e, Array) and is_float(e)}
    found = {
        place: np.asarray(numbers_of(each, each.data)) if each.decode else each.data
        for place, each in arrays.items()
    }
    return {
        place: each.astype(np.promote_types(each.dtype, "float32"), copy=False)
        for place, each in found.items()
        if each.size and each.dtype.kind == "f"
    }


def _distance(first: dict[str, Any], second: dict[str, Any]) -> float:
    """The largest error among results that come in the same order."""
    if [each.shape for each in first.values()] != [each.shape for each in second.values()]:
        return math.inf
    gaps = map(gap_between, first.values(), second.values())
    return max((each.size for each in gaps), default=0.0)
