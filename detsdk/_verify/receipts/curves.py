"""The numbers that two runs have kept for each step."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from detsdk._verify.receipts.pairing import Pair, Side

NUMBERS = ("loss", "gradient_norm")
_NUMBER = rb'(-?\d+(?:\.\d+)?(?:e[-+]\d+)?|"(?:nan|-?inf)")'
_HEAD = re.compile(
    rb'\{"step":\d+,"rank":"[^"]*",(?:"scope":"[^"]*",)?(?:"loss":%b,)?(?:"gradient_norm":%b,)?'
    rb'"(?:learning_rate|names)"' % (_NUMBER, _NUMBER)
)


class Curve(NamedTuple):
    """One number in the steps in which both runs have it, as arrays."""

    steps: Any
    ours: Any
    theirs: Any

    def gaps(self) -> Any:
        """|a - b| / max(|a|, |b|). It is 1 where they differ and either is not finite."""
        a, b = self.ours, self.theirs
        with np.errstate(all="ignore"):
            gaps = np.abs(a - b) / np.maximum(np.abs(a), np.abs(b))
        is_same = (a == b) | (np.isnan(a) & np.isnan(b))
        return np.where(is_same, 0.0, np.where(np.isfinite(gaps), gaps, 1.0))


def curves_of(pair: Pair) -> dict[str, Curve]:
    """Those of `NUMBERS` that both runs have."""
    pieces: dict[str, list[Any]] = {name: [] for name in NUMBERS}
    for first, *lines in pair.blocks():
        ours, theirs = (_texts(side, first, own) for side, own in zip(pair.sides, lines))
        for name, a, b in zip(NUMBERS, ours, theirs):
            kept = [number for number, both in enumerate(zip(a, b)) if all(both)]
            steps = np.array(kept, float) + first
            pieces[name].append(np.array([steps, _floats(a, kept), _floats(b, kept)]))
    joined = {name: np.hstack(each) for name, each in pieces.items() if each}
    return {name: Curve(*each) for name, each in joined.items() if each.size}


def _texts(side: Side, first: int, lines: Sequence[bytes]) -> list[Sequence[bytes | None]]:
    """For each of `NUMBERS`, its text in each line."""

    def parsed(number: int) -> tuple[bytes | None, ...]:
        numbers = side.record(number).numbers
        return tuple(repr(numbers[e]).encode() if e in numbers else None for e in NUMBERS)

    matches = enumerate(map(_HEAD.match, lines), first)
    return list(zip(*[each.groups() if each else parsed(number) for number, each in matches]))


def _floats(texts: Sequence[Any], kept: Sequence[int]) -> list[float]:
    return [float(texts[each].strip(b'"')) for each in kept]
