"""The `backend` check against the user's own reference, in which the layers decide the verdict."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from detsdk._contracts.model import CheckSkippedError, Function
from detsdk._values.batching import Arguments
from detsdk._values.flatten import Leaves
from detsdk._verify.calls import cases, layers
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.report import Check
from detsdk.errors import describe

_CASE = "against your reference"
_SIDES = "the reference", "the function"
_FIX = "make this layer compute the same in both, with the same weights and settings"
_ADVICE = "A layer that adds more than rounding is a fault, however small the difference here."


def check(call: CallUnderTest, name: str, reference: Function, advice: str) -> Check:
    """Compare the function with the reference. `advice` is for where no layer is at fault."""
    has_fault = has_failed = False

    def case(title: str, run: Callable[[Function], Leaves], *results: Leaves) -> cases.Outcome:
        nonlocal has_fault, has_failed
        trusted, own = results or (run(reference), run(call.fn))
        outcome = cases.compared(
            title, _SIDES, *call.paired(trusted, own), call.reference_tolerance
        )
        if not outcome.differences:
            return outcome
        found = _by_layers(
            call,
            layers.Side(_SIDES[0], reference, run, trusted, call.reference_objects),
            layers.Side(_SIDES[1], call.fn, run, own, call.objects),
        )
        if found.has_fault:
            outcome = cases.as_different(outcome)
        elif call.options.rtol is not None:
            outcome = cases.as_rounding(outcome, float(call.options.rtol))
        elif found.is_rounding and outcome.case.status == "different":
            outcome = cases.as_rounding(outcome)
            call.notes += [found.why_it_is_rounding()] * (outcome.case.status == "rounding")
        if not has_failed:
            has_fault, has_failed = found.has_fault, outcome.case.status == "different"
            layers.offer_explanation(call, name, lambda: found, _FIX, is_reference=True)
        return outcome

    outcomes = [case(_CASE, call.attempt, call.trusted, call.baseline)]
    for label, args in call.options.more_inputs.items():
        run = partial(call.attempt, change=partial(_instead, (tuple(args), {})))
        outcome = cases.tried(f"{_CASE}, on {label}", case, run)
        outcomes += [outcome] * (outcome.case.status != "skipped")
    return cases.check_of(name, outcomes, _ADVICE if has_fault else advice)


def _instead(arguments: Arguments, _: Arguments) -> Arguments:
    return arguments


def _by_layers(call: CallUnderTest, trusted: layers.Side, tested: layers.Side) -> layers.Comparison:
    try:
        found = layers.comparing(
            trusted, tested, call.paired, call.reference_tolerance, float(call.options.rtol or 0)
        )
    except Exception as error:  # noqa: BLE001  # a release or a model that detsdk does not know
        reason = error.message if isinstance(error, CheckSkippedError) else describe(error)
        call.notes.append(f"Only the results were compared, and not the layers. {reason}")
        return layers.Comparison((trusted, tested))
    call.notes += found.notes
    return replace(found, notes=())
