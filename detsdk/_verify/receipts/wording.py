"""A difference between two receipts in words."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from detsdk._verify.receipts.curves import Curve
from detsdk._verify.receipts.walk import Found
from detsdk._verify.report import Drift, some

NOUNS = {
    "data": "the data",
    "random": "the generators",
    "loss": "the loss",
    "gradients": "the gradients",
    "weights": "the weights",
    "buffers": "the buffers",
    "value": "the recorded values",
}
NUMBERS = {"loss": "loss", "gradient_norm": "gradient norm", "learning_rate": "learning rate"}


def when(found: Found) -> str:
    """Its step."""
    if not found.is_value:
        return f"in step {found.step:,}"
    return f"after step {found.step:,}" if found.step else "before any step"


def what(found: Found) -> str:
    """Its part."""
    if found.is_value:
        return f"value {found.records[1].step:,} of the record {found.pair.key.name!r}"
    return NOUNS[found.difference.part]


def tensor_of(found: Found) -> str | None:
    """Its tensor. That of a recorded value begins with the record's name."""
    name, tensor = found.pair.key.name, found.difference.tensor
    return tensor if name is None else name + (tensor or "")


def rows_of(found: Found) -> Iterator[tuple[str, str]]:
    """The tensors and the numbers that differ."""
    part, tensor, tensors, total = found.difference
    if tensor and (total > 1 or part != "loss"):
        text = str(tensor_of(found))
        others = [each for each in tensors if each != tensor]
        if others and part == "gradients":
            text += ", the nearest to the loss"
        if total > 1:
            text += f"; {len(tensors):,} of {total:,} differ{'s' * (not others)}"
        yield "generator:" if part == "random" else "tensor:", text
        if others:
            yield "also:", some(others[::-1] if part == "gradients" else others)
    ours, theirs = (each.numbers for each in found.records)
    for name, noun in NUMBERS.items():
        if name in ours and name in theirs and repr(ours[name]) != repr(theirs[name]):
            yield f"{noun}:", f"{ours[name]!r} -> {theirs[name]!r}"


def of_drift(drift: Drift, curves: Mapping[str, Curve]) -> str:
    """Whether it is rounding or a jump, and the figures that say so."""
    if drift.number is None:
        return f"none has opened in the {' or the '.join(NUMBERS[each] for each in curves)}"
    assert drift.opening is not None
    assert drift.limit is not None
    kind = "drift by rounding" if drift.kind == "rounding" else "a jump"
    if drift.kind == "jump" and drift.opening <= drift.limit:
        kind = "narrow, but opened by other draws or another hyperparameter"
    leap = f" It leaps in step {drift.leap_step or 0:,}, which may have a cause of its own."
    whole = NUMBERS[next(iter(curves))]
    growth = (
        f"That of the {whole} is widest in step {drift.largest_step:,}, at {drift.largest:.1e}, "
        f"and ends at {drift.final:.1e}."
    )
    return (
        f"{kind}: it opens in step {drift.step:,} at {drift.opening:.1e} of the "
        f"{NUMBERS[drift.number]}, and rounding in {drift.precision} explains up to "
        f"{drift.limit:.1e}. {growth if drift.largest else f'The {whole} stays the same.'}"
        f"{leap * bool(drift.leap_step)}"
    )
