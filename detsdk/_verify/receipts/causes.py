"""What has changed between two runs that could explain their first difference."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from detsdk._environment.diff import EnvironmentChange
from detsdk._receipt.reader import Receipt
from detsdk._receipt.resuming import START

#: The cause and the fix where no fact has changed, by the part that differs first.
_BY_PART = {
    "data": ("the model was given another batch", "check the data's order and its preparation"),
    "random": ("a generator was drawn from otherwise", "look for a draw that was added or moved"),
    "loss": ("the same batch gave another loss", "check the forward pass and the loss"),
    "gradients": ("the same loss gave other gradients", "check the backward pass and clipping"),
    "weights": ("the update gave other weights", "check the optimizer and its schedule"),
    "buffers": ("only the buffers differ", "check the layers that keep statistics"),
    "value": ("a recorded value differs", "check the code that computes it"),
}


@dataclass(frozen=True)
class Symptom:
    """The first difference, as far as the steps' digests and numbers tell."""

    #: In the first receipt's count.
    step: int
    #: One of `PARTS`, or "value" for one of `record()`.
    part: str
    rank: str
    tensor: str | None = None
    #: Whether the gap opens by no more than rounding. None if the numbers do not tell.
    is_rounding: bool | None = None
    #: Each run's "loss", "gradient_norm" and "learning_rate" in that step, where it has them.
    numbers: tuple[Mapping[str, float], Mapping[str, float]] = ({}, {})


@dataclass(frozen=True)
class Causes:
    """The likeliest cause, and all that has changed."""

    #: For `Divergence.kind`, `.cause` and `.cure`. Empty without a symptom.
    kind: str = ""
    text: str = ""
    fix: str = ""
    #: The likeliest cause first.
    changes: tuple[EnvironmentChange, ...] = ()
    notes: tuple[str, ...] = ()


def causes_of(first: Receipt, second: Receipt, symptom: Symptom | None) -> Causes:
    """What explains a symptom. Without one, only what has changed."""
    changes = tuple(_changes(first, second, symptom))
    if symptom is None:
        return Causes(changes=changes)
    return Causes(symptom.part, *_BY_PART[symptom.part], changes)


def environment_of(receipt: Receipt) -> Mapping[str, Any]:
    """A report's `environment`, in the layout of `formats.for_verify`. Empty if it is not known."""
    del receipt
    return {}


def _changes(
    first: Receipt, second: Receipt, symptom: Symptom | None
) -> Iterator[EnvironmentChange]:
    ours, theirs = (
        {
            (each.kind, each.name): json.dumps(each.value)
            for each in receipt.facts
            if each.kind not in (START, "gap") and (symptom is None or each.step <= symptom.step)
        }
        for receipt in (first, second)
    )
    for kind, name in {**ours, **theirs}:
        old, new = ours.get((kind, name)), theirs.get((kind, name))
        if old != new:
            yield EnvironmentChange(name, old, new, "medium", f"the {kind} of the run")
