"""What is known of a model without running it: how to call it, its size and its precision."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from detsdk._libraries import computing_libraries
from detsdk._values.arrays import Tolerance

_COARSE = ("bfloat16", "float16", "tf32", "float32")  # coarsest first


def as_function(model: Any) -> Any:
    """A function that runs a session or a net. Anything else is returned as it is."""
    wrapped = (library.model.as_function(model) for library in computing_libraries().values())
    return next(filter(None, wrapped), model)


def bytes_in(part: Any) -> int:
    """An array's rough size. A dict counts as the arrays in it."""
    if isinstance(part, dict):
        return sum(map(bytes_in, part.values()))
    return 4 * math.prod(map(int, getattr(part, "shape", None) or ()))


def tolerance_for(precisions: set[str], inputs: Sequence[Any]) -> Tolerance:
    """An output's tolerance: no finer than the model's precisions, or else than its inputs'."""
    given = {name for each in inputs for name in re.findall(r"b?float\d+", str(each.dtype))}
    if not precisions & {*_COARSE, "float64"}:
        # The finest input, since a mask or a stray array says nothing of the arithmetic.
        precisions = {next((name for name in ("float64", *_COARSE[::-1]) if name in given), "")}
    return Tolerance(next((name for name in _COARSE if name in precisions), None))
