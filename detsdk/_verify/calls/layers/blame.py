"""The first wrong layer of each side: for the report, and with its inputs."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from linecache import getline

import numpy as np

from detsdk._blame.divergence import Divergence, LayerError
from detsdk._contracts.layers import Computed, LayerCall, Shortcut, WrongLayer
from detsdk._run_context.run_config import shown_path
from detsdk._verify.calls.layers.comparison import Comparison
from detsdk._verify.calls.layers.recording import Recording
from detsdk._verify.calls.layers.search import Fault, same_scope

_MOST_NAMES = 4
#: An error beyond this, in results that were not led, is no longer float32's rounding.
_GROWN = 1e-4


@dataclass(frozen=True)
class _Stretch:
    """One side's steps from the last values that agree to the first that do not."""

    recording: Recording
    numbers: Sequence[int]
    name: str


def divergence_of(comparison: Comparison, fix: str, *, names_both: bool) -> Divergence | None:
    """The report's account of the first wrong layer."""
    if not (faults := _faults(comparison)):
        return None
    first, pair = faults[0], faults[0].pair
    errors = tuple(_measured(comparison, each) for each in faults)
    stretch = _stretches(comparison, first)[1]
    end = stretch.recording.steps[stretch.numbers[-1]] if stretch.numbers else None
    path, line = (end and end.line) or (None, None)
    trusted, tested = (each.name for each in comparison.sides)
    cause = f"this is the first layer in which {tested} differs from {trusted}"
    if shortcut := _shortcut_in(comparison, first):
        cause, fix = shortcut.cause, shortcut.fix
    elif pair.exceeded is not None:
        cause += " by more than rounding"
    elif _has_added_up(comparison):
        cause = "no layer adds more than rounding, but it adds up, and this one adds the most"
        fix = "keep this layer in a wider type"
    elif errors[0].handed and _is_grown(comparison, first):
        cause = "no layer adds more than rounding, but this one magnifies the error in its input"
    return Divergence(
        path and shown_path(path, os.getcwd()),
        line,
        (end and end.operation) or errors[0].layer,
        cause,
        "layer",
        fix,
        getline(path, line).strip() or None if path and line else None,
        layer=errors[0].layer,
        reference_layer=errors[0].reference_layer,
        added_error=errors[0].added,
        handed_error=errors[0].handed,
        wrong_layers=errors,
        _sides=(tested, trusted)
        if names_both or errors[0].reference_layer != errors[0].layer
        else (),
    )


def wrong_layer_of(comparison: Comparison) -> WrongLayer | None:
    """The first wrong layer, with the inputs that each side gives it."""
    if not (faults := _faults(comparison)):
        return None
    assert comparison.trials
    assert comparison.findings
    trials, pairs = comparison.trials, comparison.findings.trial.pairs

    def calls_of(stretch: _Stretch) -> tuple[LayerCall, ...]:
        found: list[LayerCall] = []
        is_led = stretch.recording is trials.led

        def keep(number: int, computed: Computed) -> object:
            if number in stretch.numbers:
                output = None if computed.values is None else np.array(computed.values)
                call = replace(computed.call(), output=output)
                if found and found[-1].args is call.args and found[-1].handle is call.handle:
                    found.pop()  # an earlier operation of the same call of a layer
                found.append(call)
            return trials.lined_up(pairs[number].link) if is_led and number in pairs else None

        stretch.recording.again(keep, keeps_inputs=True)
        return tuple(found)

    trusted, tested = map(calls_of, _stretches(comparison, faults[0]))
    error = _measured(comparison, faults[0])
    return WrongLayer(tested, trusted, error.added, error.handed, error.limit)


def _faults(comparison: Comparison) -> Sequence[Fault]:
    """The faults. Without any: where rounding is largest or grows, or else where it begins."""
    if comparison.findings is None or comparison.trials is None:
        return ()
    if comparison.findings.faults:
        return comparison.findings.faults
    trials = comparison.trials
    sound = [Fault(each) for _, each in sorted(comparison.findings.trial.pairs.items())]
    if _has_added_up(comparison):
        return [max(sound, key=lambda each: each.pair.gap.size)]
    grown = (each for each in sound if _is_grown(comparison, each))
    begun = (each for each in sound if trials.apart(each.pair.link).error)
    return list(filter(None, [next(grown, None) or next(begun, None)]))


def _shortcut_in(comparison: Comparison, fault: Fault) -> Shortcut | None:
    """A runtime's shortcut that accounts for most of a fault's error."""
    stretches = _stretches(comparison, fault)
    taken = (each.recording.steps[n].shortcut for each in stretches for n in each.numbers)
    return next((each for each in taken if each and 2 * each.error > fault.pair.gap.error), None)


def _has_added_up(comparison: Comparison) -> bool:
    """Whether a coarse type has cost too much in all, with no fault in any one layer."""
    assert comparison.findings
    precisions = {each.limit.precision for each in comparison.findings.trial.pairs.values()}
    return not comparison.is_rounding and bool(precisions - {"float32", "float64"})


def _is_grown(comparison: Comparison, fault: Fault) -> bool:
    assert comparison.trials
    peak = comparison.trials.apart(fault.pair.link).peak
    is_fine = fault.pair.limit.precision in ("float32", "float64")
    return is_fine and peak > _GROWN and peak > 10 * _handed(comparison, fault)


def _handed(comparison: Comparison, fault: Fault) -> float:
    assert comparison.trials
    assert comparison.findings
    trials, pairs = comparison.trials, comparison.findings.trial.pairs
    before = trials.led.before(fault.pair.link.led, pairs)
    return max((trials.apart(pairs[each].link).error for each in before), default=0.0)


def _measured(comparison: Comparison, fault: Fault) -> LayerError:
    def finite(number: float) -> float | None:
        return number if math.isfinite(number) else None

    trusted, tested = _stretches(comparison, fault)
    pair = fault.pair
    return LayerError(
        tested.name,
        trusted.name,
        finite(pair.gap.size),
        finite(_handed(comparison, fault)),
        pair.limit.error if pair.exceeded is None else pair.exceeded,
        pair.limit.precision,
    )


def _stretches(comparison: Comparison, fault: Fault) -> tuple[_Stretch, _Stretch]:
    """The trusted side's and the tested side's."""
    assert comparison.trials
    assert comparison.findings
    trials, trial, link = comparison.trials, comparison.findings.trial, fault.pair.link
    recordings, ends = (trials.seen, trials.led), (link.seen, link.led)
    found = []
    for own, paired in enumerate((trial.seen, trial.pairs)):
        recording, end = recordings[own], ends[own]
        numbers = [] if fault.is_idle[own] else _chain(recording, end, paired)
        if not numbers:  # it does nothing where the other side does something
            other = recordings[1 - own].steps[ends[1 - own]]
            copies = (n for n, e in enumerate(recording.steps) if e.is_copy and end in e.parents)
            numbers = [n for n in (*copies, end) if same_scope(recording.steps[n], other)][:1]
        last = recording.steps[end]
        last = recording.steps[last.parents[0]] if last.place and last.parents else last
        name = _name(recording, numbers) if numbers else f"after {last.name}"
        found.append(_Stretch(recording, numbers, name))
    return (found[0], found[1]) if trials.seen.side is comparison.sides[0] else (found[1], found[0])


def _chain(recording: Recording, end: int, paired: Collection[int]) -> list[int]:
    """The main path through a stretch, which leaves out the making of masks and weights."""
    steps, stretch = recording.steps, sorted(recording.stretch(end, paired))
    fed: set[int] = set()
    for number in stretch:
        if any(each in fed or each in paired for each in steps[number].parents):
            fed.add(number)
    inside, chain = fed or set(stretch), [end]
    while parents := [each for each in steps[chain[-1]].parents if each in inside]:
        chain.append(max(parents, key=lambda each: (bool(steps[each].shape), each)))
    return [each for each in reversed(chain) if not steps[each].place]


def _name(recording: Recording, numbers: Sequence[int]) -> str:
    *earlier, end = (recording.steps[each] for each in numbers)
    # A quantizer before the last step has been judged with the layer that it belongs to.
    working = [each for each in earlier if each.read and each.rounding.bounds is None]
    last = [end] if end.read or not working else []
    names = list(dict.fromkeys(each.name for each in (*working, *last)))
    return " + ".join(names) if len(names) <= _MOST_NAMES else f"{names[0]} to {names[-1]}"
