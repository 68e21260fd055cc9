"""Telling drift by rounding from a jump, by how wide the gap is where it first opens.

Later gaps tell nothing: a deep ResNet can magnify a rounding error 10,000 times in one step. The
limits lie between what another thread count or order of a sum opens, and what another rate,
epsilon or batch opens.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from detsdk._receipt.records import Fact
from detsdk._verify.receipts.curves import Curve
from detsdk._verify.receipts.walk import Found
from detsdk._verify.report import Drift

#: The setting that names the type in which a model computes, where its loss has a wider one.
PRECISION = "precision"
#: The widest gap that computing in each type opens. The coarsest type is first.
_LIMITS = {"bfloat16": 3e-3, "float16": 4e-4, "float32": 2e-6, "float64": 1e-13}
#: Two units in the last place, for a loss that is itself of a coarse type.
_OF_LOSS = {"bfloat16": 2.0**-6, "float16": 2.0**-9}
#: A number that has shrunk is a difference of larger ones, and keeps their error to this power.
_POWERS = {"loss": 0.5, "gradient_norm": 1.0}
_MOST_FOR_SHRINKING = 1e-3
#: How far a clipped norm can be from its bound, as a share of that.
_OFF_BOUND = 1e-4
_EARLY = 10  # steps
#: A gap leaps if it is so many times as wide as any before it.
_LEAP = 1000


def drift_of(curves: Mapping[str, Curve], found: Found, step: int) -> Drift | None:
    """How the numbers part, from the step in which a difference can show in them on."""
    parts = (Curve(*(e[each.steps >= step] for e in each)) for each in curves.values())
    later = {name: each for name, each in zip(curves, parts) if each.steps.size}
    gaps = {name: each.gaps() for name, each in later.items()}
    is_open = {name: each > 0 for name, each in gaps.items()}
    if "gradient_norm" in later and "loss" in later and is_open["loss"].any():
        is_open["gradient_norm"] &= ~_is_clipped(later["gradient_norm"])
    opened = [later[name].steps[each.argmax()] for name, each in is_open.items() if each.any()]
    if not opened:
        return Drift("none") if curves else None
    first = int(min(opened))
    stored = _type_of(curves.get("loss"))
    precision = _coarsest(stored, (e for side in found.pair.sides for e in side.receipt.facts))
    openings, limits = {}, {}
    for name, each in later.items():
        window = each.steps == first
        openings[name] = float(gaps[name][window].max(initial=0))
        limit = max(_LIMITS[precision], _OF_LOSS.get(stored, 0) * (name == "loss"))
        shrunk = _size_of(curves[name].ours[:_EARLY]) / _size_of(each.ours[window])
        limits[name] = max(limit, min(limit * shrunk ** _POWERS[name], _MOST_FOR_SHRINKING))
    name = max(later, key=lambda each: openings[each] / limits[each])
    whole = next(iter(later))
    own, steps = gaps[whole], later[whole].steps
    is_rounding = openings[name] <= limits[name] and not _is_no_rounding(found)
    leaps = steps[1:][own[1:] > _LEAP * np.maximum(np.maximum.accumulate(own[:-1]), limits[whole])]
    return Drift(
        "rounding" if is_rounding else "jump",
        name,
        first,
        openings[name],
        precision,
        limits[name],
        largest=float(own.max()),
        largest_step=int(steps[own.argmax()]),
        final=float(own[-1]),
        leap_step=int(leaps[0]) if is_rounding and leaps.size else None,
    )


def _is_no_rounding(found: Found) -> bool:
    """Whether other draws or another rate have opened the gap, however narrow it is."""
    ours, theirs = (each.numbers.get("learning_rate") for each in found.records)
    if ours is not None and theirs is not None and not math.isclose(ours, theirs, rel_tol=1e-6):
        return True
    return found.difference.part == "random"


def _is_clipped(norms: Curve) -> Any:
    """Where both norms are one round number. Clipping gives that to any gradients at all."""
    with np.errstate(all="ignore"):
        unit = 10.0 ** (np.floor(np.log10(norms.ours)) - 1)
        bound = np.round(norms.ours / unit) * unit
        return np.maximum(abs(norms.ours - bound), abs(norms.theirs - bound)) < _OFF_BOUND * bound


def _size_of(values: Any) -> float:
    sizes = np.abs(values[np.isfinite(values)])
    return min(max(float(np.sort(sizes)[sizes.size // 2]), 1e-100), 1e100) if sizes.size else 1.0


def _type_of(losses: Curve | None) -> str:
    """The coarser run's type, by how many bits its losses use."""
    bits = min(_bits_of(losses.ours), _bits_of(losses.theirs)) if losses else 24
    # A sum of a few float32 has some bits more, and round numbers tell nothing.
    types = {7: "bfloat16", 8: "bfloat16", 10: "float16", 11: "float16"}
    return types.get(bits, "float32" if bits <= 40 else "float64")


def _bits_of(values: Any) -> int:
    whole = (np.abs(np.frexp(values[np.isfinite(values)])[0]) * 2.0**53).astype("u8")
    used = int(np.bitwise_or.reduce(whole))
    return 54 - (used & -used).bit_length() if used else 0


def _coarsest(stored: str, facts: Iterable[Fact]) -> str:
    named = [each.value for each in facts if (each.kind, each.name) == ("setting", PRECISION)]
    return next(each for each in _LIMITS if each == stored or each in named)
