"""Two runs' curves and the gap between them, as an SVG that needs no script and no style sheet."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from detsdk._render.html import escaped

#: A step and a value.
Points = Sequence[tuple[float, float]]

#: Enough stretches of steps for one in every two pixels.
COLUMNS = 400
_WIDTH, _LEFT, _RIGHT, _BOTTOM = 860, 64, 826, 420
#: These tell the runs apart on a light or a dark page, and to the colour-blind.
_FIRST, _SECOND, _GAP, _GRID = "#2a78d6", "#e07b00", "#d1392f", "#8884"
_LONGEST_NAME = 48
_LARGEST = 1e300


@dataclass(frozen=True)
class Plot:
    """One number of two runs, step by step."""

    #: What the number is, such as "loss".
    noun: str
    names: tuple[str, str]
    curves: tuple[Points, Points]
    #: From 0 to 2, relative to the larger value.
    gaps: Points
    #: Where the runs diverge.
    step: int | None = None
    #: The widest gap that rounding explains.
    limit: float | None = None


@dataclass(frozen=True)
class _Axis:
    """Takes the values from `low` to `high` to the pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    is_log: bool = False

    def __call__(self, value: float) -> float:
        scale = math.log10 if self.is_log else float
        low, high, own = map(scale, (self.low, self.high, min(max(value, self.low), self.high)))
        share = (own - low) / (high - low) if high > low else 0.5
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self, smallest: float = 0) -> list[float]:
        """A few round values."""
        if self.is_log:
            powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            return [10.0**each for each in powers[:: -math.ceil(len(powers) / 5)]]
        if (wanted := (self.high - self.low) / 5) <= max(abs(self.low) * 1e-12, 1 / _LARGEST):
            return [self.low]
        power = 10.0 ** math.floor(math.log10(wanted))
        unit = max(next(e * power for e in (1, 2, 5, 10, 20) if e * power >= wanted), smallest)
        first, last = math.ceil(self.low / unit), math.floor(self.high / unit)
        return [each * unit for each in range(first, last + 1)]


def to_svg(plot: Plot) -> str:
    """The curves above, and their gap below on a logarithmic scale."""
    steps = [step for each in plot.curves for step, _ in each]
    x = _Axis(min(steps), max(steps), _LEFT, _RIGHT)
    marks = [*_curves(plot, x), *_gaps(plot, x)]
    marks += (_text(x(each), _BOTTOM + 18, f"{each:,.0f}", "middle") for each in x.ticks(1))
    marks.append(_text((_LEFT + _RIGHT) / 2, _BOTTOM + 36, "step", "middle"))
    if plot.step is not None:
        at, side = x(plot.step), -1 if x(plot.step) > _WIDTH * 0.6 else 1
        label = f"the runs diverge: step {plot.step:,}"
        marks += [
            f'<path d="M{at} 24V250M{at} 286V{_BOTTOM}" stroke="currentColor" '
            'stroke-dasharray="4 3"/>',
            _text(at + 6 * side, 35, label, "start" if side > 0 else "end"),
        ]
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_BOTTOM + 42}" role="img" font-size="12" '
        f'style="max-width: {_WIDTH}px" aria-label="The {plot.noun} of both runs, and their gap">'
        f"{''.join(marks)}</svg>"
    )


def _curves(plot: Plot, x: _Axis) -> Iterator[str]:
    values = [value for each in plot.curves for _, value in each if math.isfinite(value)] or [0.0]
    low, high = (min(max(each, -_LARGEST), _LARGEST) for each in (min(values), max(values)))
    y = _Axis(low, high, 250, 44, is_log=low > 0 and high > 100 * low)
    yield from _grid(y)
    yield _text(0, 12, plot.noun)
    # The first is the wider, so that it shows where the second covers it.
    styles = zip(plot.names, plot.curves, (_FIRST, _SECOND), (2.6, 1.2), (130, 490))
    for name, points, colour, width, left in styles:
        yield f'<path d="M{left} 8h20" stroke="{colour}" stroke-width="3"/>'
        yield _text(left + 26, 12, name if len(name) <= _LONGEST_NAME else f"...{name[-45:]}")
        yield _line(points, x, y, colour, width)
        for step in [step for step, value in points if not math.isfinite(value)][:1]:
            anchor = "end" if x(step) > _WIDTH * 0.6 else "start"
            yield f'<path d="M{x(step) - 4} 40l8 8m0 -8l-8 8" stroke="{colour}" stroke-width="2"/>'
            yield _text(x(step), 62, "NaN or infinite", anchor)


def _gaps(plot: Plot, x: _Axis) -> Iterator[str]:
    yield _text(0, 278, "gap, relative to the larger value")
    gaps = [gap for _, gap in plot.gaps if gap > 0]
    sizes = [*gaps, *([plot.limit] if plot.limit and gaps else [])] or [1.0]
    low, high = math.floor(math.log10(min(sizes))), math.ceil(math.log10(max(sizes)))
    # No gap at all has a line of its own, a little below the scale.
    below = max(1, (high - low) // 5)
    y = _Axis(10.0 ** (low - below), 10.0**high, _BOTTOM, 292, is_log=True)
    yield from _grid(y, lowest=10.0**low if gaps else math.inf)
    yield _rule(_BOTTOM, "0")
    if plot.limit and gaps:
        at = y(plot.limit)
        yield f'<path d="M{_LEFT} {at}H{_RIGHT}" stroke="currentColor" stroke-dasharray="1 3"/>'
        yield _text(_RIGHT, at - 4, "rounding opens a gap below this line", "end")
    yield _line(plot.gaps, x, y, _GAP, 1.2)


def _grid(y: _Axis, lowest: float = -math.inf) -> Iterator[str]:
    return (_rule(y(each), f"{each:.6g}") for each in y.ticks() if each >= lowest)


def _rule(height: float, label: str) -> str:
    line = f'<path d="M{_LEFT} {height}H{_RIGHT}" stroke="{_GRID}"/>'
    return line + _text(_LEFT - 6, height + 4, label, "end")


def _line(points: Points, x: _Axis, y: _Axis, colour: str, width: float) -> str:
    """It breaks where a value is not finite, and a lone point is a dot."""
    stretches = itertools.groupby(points, lambda point: math.isfinite(point[1]))
    pieces = (
        f"M{' '.join(f'{x(step)},{y(value)}' for step, value in own)}h0"
        for is_finite, own in stretches
        if is_finite
    )
    return (
        f'<path d="{"".join(pieces)}" fill="none" stroke="{colour}" stroke-width="{width}" '
        'stroke-linejoin="round" stroke-linecap="round"/>'
    )


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="currentColor">{escaped(text)}</text>'
