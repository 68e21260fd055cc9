"""The numbers that two runs have kept for each step."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from detsdk._receipt.file_format import RECEIPT
from detsdk._verify.receipts.pairing import Pair, Side
from detsdk._verify.receipts.shortcuts import Lines

NUMBERS = ("loss", "gradient_norm")
_HEAD = re.compile(
    rb'\{"step":\d+,"rank":"[^"]*",(?:"scope":"[^"]*",)?(?:"loss":([^,]+),)?'
    rb'(?:"gradient_norm":([^,]+),)?"(?:learning_rate|names)"'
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


def curves_of(pair: Pair, step: int) -> dict[str, Curve]:
    """Those of `NUMBERS` that both runs have.

    The first is whole. The other ends soon after a gap has opened, in this step or a later one.
    """
    pieces: dict[str, list[Curve]] = {name: [] for name in NUMBERS}
    opened = math.inf
    for first, *lines in pair.blocks():
        texts = [_texts(side, first, own) for side, own in zip(pair.sides, lines)]
        is_open = first > opened and bool(pieces[NUMBERS[0]])
        for name, a, b in zip(NUMBERS[:1] if is_open else NUMBERS, *texts):
            if (piece := _curve(pair, name, first, a, b)) is not None:
                pieces[name].append(piece)
                if step < first + len(a) and first < opened:
                    opened = piece.steps[(piece.gaps() > 0) & (piece.steps >= step)].min(
                        initial=opened
                    )
    return {name: Curve(*map(np.hstack, zip(*each))) for name, each in pieces.items() if each}


def _texts(side: Side, first: int, lines: Lines) -> list[Sequence[bytes | None]]:
    """For each of `NUMBERS`, its text in each line."""

    def parsed(number: int) -> tuple[bytes | None, ...]:
        numbers = side.record(number).numbers
        return tuple(repr(numbers[e]).encode() if e in numbers else None for e in NUMBERS)

    matches = enumerate(
        map(_HEAD.match, itertools.repeat(lines.data), lines.starts.tolist()), first
    )
    return list(zip(*[each.groups() if each else parsed(number) for number, each in matches]))


def _curve(pair: Pair, name: str, first: int, *texts: Sequence[Any]) -> Curve | None:
    steps: Any = np.arange(len(texts[0]), dtype=float) + first
    if not (all(texts[0]) and all(texts[1])):
        kept = [number for number, both in enumerate(zip(*texts)) if all(both)]
        steps, texts = steps[kept], tuple([each[number] for number in kept] for each in texts)

    def floats(side: int) -> Any:
        try:
            return np.array(list(map(float, texts[side])))
        except ValueError:  # NaN is in quotes
            pass
        try:
            return np.array([float(each.strip(b'"')) for each in texts[side]])
        except ValueError:
            where = f"a {name} from step {first:,} on is not a number"
            raise RECEIPT.damaged(pair.sides[side].receipt.path, where) from None

    ours = floats(0)
    return Curve(steps, ours, ours if texts[0] == texts[1] else floats(1)) if len(steps) else None
