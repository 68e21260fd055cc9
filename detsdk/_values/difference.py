"""The record of how one output differs between two runs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Difference:
    """How one output differs between two runs. A figure that does not apply is None."""

    output: str
    status: Literal["rounding", "different"]
    what: Literal["values", "dtype", "shape", "structure", "contents"]
    #: What the two runs have at the first place where they differ.
    first: str
    second: str
    index: tuple[int, ...] | None = None
    differing: int | None = None
    total: int | None = None
    #: The largest |a - b|, |a - b| / max(|a|, |b|) and count of steps, over the finite elements.
    max_abs: float | None = None
    max_rel: float | None = None
    max_ulp: int | None = None
    #: Differing elements that are NaN or infinite in one of the runs.
    non_finite: int | None = None
    #: max|a - b| / max|a|, on which `status` is judged.
    error: float | None = None
    #: What a report's text says of it, where `output` would read badly.
    _heading: str = field(default="", repr=False, compare=False)
