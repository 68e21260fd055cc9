"""Thinning two runs' numbers to the points that a plot can show."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from detsdk._render.plot import COLUMNS, Plot, Points
from detsdk._verify.receipts.curves import Curve
from detsdk._verify.receipts.wording import NUMBERS
from detsdk._verify.report import Drift

#: How many steps are kept on each side of where the runs part.
_AROUND = 3


def plot_of(
    curves: Mapping[str, Curve], names: tuple[str, str], step: int | None, drift: Drift | None
) -> Plot | None:
    """The loss, or else the gradient norm. `step` is where the runs diverge."""
    if not curves:
        return None
    name, curve = next(iter(curves.items()))
    gaps = curve.gaps()
    marked = [*np.flatnonzero(gaps)[:1], *np.flatnonzero(curve.steps == step)]
    near = {index + each for index in marked for each in range(-_AROUND, _AROUND + 1)}
    ours, theirs, gap = (_thinned(curve.steps, e, near) for e in (curve.ours, curve.theirs, gaps))
    return Plot(NUMBERS[name], names, (ours, theirs), gap, step, drift.limit if drift else None)


def _thinned(steps: Any, values: Any, wanted: set[int]) -> Points:
    """Each column's lowest and highest value and first NaN, so that every spike still shows."""
    kept, size = {0, len(values) - 1, *wanted}, -(-len(values) // COLUMNS)
    for start in range(0, len(values), size):
        own = values[start : start + size]
        is_finite = np.isfinite(own)
        extremes = np.where(is_finite, own, np.inf), np.where(is_finite, -own, np.inf), is_finite
        kept.update(start + int(each.argmin()) for each in extremes)
    return [(float(steps[i]), float(values[i])) for i in sorted(kept) if 0 <= i < len(values)]
