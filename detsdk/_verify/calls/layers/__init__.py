"""Two ways of computing a model, compared layer by layer.

Both are recorded. The more precise one is then *led*: it runs again, and after each layer goes on
with the value that was *seen* in the other. So each layer is judged on the error that it adds.
"""

from __future__ import annotations

from collections.abc import Callable

from detsdk._blame.divergence import Divergence
from detsdk._contracts.layers import WrongLayer
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.calls.layers import blame
from detsdk._verify.calls.layers.comparison import Comparison, LineUp, comparing
from detsdk._verify.calls.layers.recording import Side

__all__ = ["Comparison", "LineUp", "Side", "comparing", "offer_explanation"]


def offer_explanation(
    call: CallUnderTest,
    check: str,
    compare: Callable[[], Comparison],
    fix: str,
    *,
    is_reference: bool = False,
) -> None:
    """Let a check that has failed name its first wrong layer, once it is asked to."""
    made: list[Comparison] = []

    def comparison() -> Comparison:
        if not made:
            made.append(compare())
            call.notes += made[0].notes
        return made[0]

    def explain() -> Divergence | None:
        return blame.divergence_of(comparison(), fix, names_both=is_reference)

    def wrong_layer() -> WrongLayer | None:
        return blame.wrong_layer_of(comparison())

    call.explainers[check], call.wrong_layers[check] = explain, wrong_layer
