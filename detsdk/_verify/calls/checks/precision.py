"""The `precision` check: the same work in float64."""

from __future__ import annotations

import functools
from typing import Any

from detsdk._contracts.arrays import Array
from detsdk._contracts.model import CheckSkippedError, Function
from detsdk._python import trees
from detsdk._values.comparable import as_comparable
from detsdk._values.flatten import Leaves
from detsdk._verify.calls import cases, layers
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.report import Check

NAME = "precision"
_ADVICE = (
    "More than rounding points to a long sum, a softmax over a long axis, or a difference of "
    "near-equal numbers: compute that step in float64."
)


def check(call: CallUnderTest) -> Check:
    """Compare the result with that of the models and the inputs widened to float64."""
    call.require_repeatable()

    def widened(value: Any) -> Any:
        arrays = call.arrays.kind_of(value)
        return arrays.widened(value) if arrays else value

    narrow = call.fn
    for library in call.used.values():
        narrow = library.model.without_shortcuts(call, narrow)
    fn = narrow
    for library in call.used.values():
        fn = library.model.in_float64(call, fn)
    own = call.baseline if narrow is call.fn else call.attempt(narrow)

    def in_float64(fn: Function) -> Leaves:
        return call.attempt(fn, lambda arguments: trees.replaced(arguments, widened))

    try:
        exact = in_float64(fn)
    except CheckSkippedError as error:
        reason = f"In float64: {error.message}" if error.__cause__ else error.message
        raise CheckSkippedError(reason) from None
    pairs = [(leaf, exact.get(place)) for place, leaf in own.items()]
    has_widened = any(
        isinstance(a, Array) and isinstance(b, Array) and a.dtype != b.dtype for a, b in pairs
    )
    sides = "float64", "as it is"
    outcome = cases.compared("against float64", sides, *as_comparable(exact, own), call.tolerance)
    if not has_widened and not outcome.differences:
        raise CheckSkippedError(
            "Nothing shows that it ran wider: it is in float64 already, or stays narrow."
        )
    wide = layers.Side("float64", fn, in_float64, exact, call.objects)
    as_it_is = layers.Side("its own precision", narrow, call.attempt, own, call.objects)
    compare = functools.partial(layers.comparing, wide, as_it_is, as_comparable, call.tolerance)
    layers.offer_explanation(
        call, NAME, compare, "compute this layer in float64, or rescale its input"
    )
    return cases.check_of(NAME, [outcome], _ADVICE)
