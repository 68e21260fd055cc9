"""Telling drift by rounding from a jump."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from detsdk._verify.receipts.curves import Curve
from detsdk._verify.report import Drift

#: Each type's bits of precision, and the widest opening gap that its rounding explains.
_TYPES = {
    "bfloat16": (8, 2e-2),
    "float16": (11, 3e-3),
    "float32": (24, 2e-6),
    "float64": (53, 1e-13),
}
#: In so many steps, training has not yet magnified a rounding error.
_OPENING = 3


def drift_of(curves: Mapping[str, Curve], step: int) -> Drift | None:
    """How the numbers part from a step on. None if the runs have none."""
    later = {name: Curve(*(e[each.steps >= step] for e in each)) for name, each in curves.items()}
    gaps = {name: each.gaps() for name, each in later.items() if each.steps.size}
    opened = [later[name].steps[each > 0][0] for name, each in gaps.items() if each.any()]
    if not opened:
        return Drift("none") if gaps else None
    first = int(min(opened))
    openings = {
        name: float(each[later[name].steps < first + _OPENING].max(initial=0))
        for name, each in gaps.items()
    }
    name = max(openings, key=lambda each: openings[each])
    precision = _precision_of(curves)
    limit, own = _TYPES[precision][1], gaps[name]
    kind: Literal["rounding", "jump"] = "rounding" if openings[name] <= limit else "jump"
    widest = float(own.max()), int(later[name].steps[own.argmax()])
    return Drift(kind, name, first, openings[name], precision, limit, *widest, float(own[-1]))


def _precision_of(curves: Mapping[str, Curve]) -> str:
    if "loss" not in curves:
        return "float32"
    bits = min(_bits_of(curves["loss"].ours), _bits_of(curves["loss"].theirs))
    return next(name for name, (most, _) in _TYPES.items() if bits <= most)


def _bits_of(values: Any) -> int:
    fractions = np.frexp(values[np.isfinite(values)])[0]
    return next(bits for bits, _ in _TYPES.values() if not np.fmod(fractions * 2.0**bits, 1).any())
