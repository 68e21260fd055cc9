"""The `backend` check: each accelerated, fused or compiled path against the plain one."""

from __future__ import annotations

from collections.abc import Iterator

from detsdk._contracts.model import BackendPair, CheckSkippedError, Function
from detsdk._python.object_graph import reachable
from detsdk._values.comparable import as_comparable
from detsdk._values.flatten import Leaves
from detsdk._verify.calls import cases, layers
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.calls.checks import two_models
from detsdk._verify.calls.options import VerifyOptions
from detsdk._verify.report import Check
from detsdk.errors import describe

NAME = "backend"
_NONE = (
    "It uses no library that has a second backend. To compare it with a function of your own, "
    "pass that as reference=."
)
_ADVICE = (
    "More than rounding is a fault in one of the two ways; `detsdk audit --probe` may know it."
)


def check(call: CallUnderTest) -> Check:
    """Compare the function with the user's reference, or else each library's pairs of backends."""
    call.require_repeatable(allows_draws=call.pair is not None)
    if (reference := call.reference) is not None:
        return two_models.check(call, NAME, reference, _ADVICE)
    outcomes = list(_outcomes(call))
    for label, args in call.options.more_inputs.items():
        with CallUnderTest(call.fn, args, {}, VerifyOptions()) as other:
            others = list(_outcomes(other, f", on {label}"))
        outcomes += [each for each in others if each.case.status != "skipped"]
    if not outcomes:
        raise CheckSkippedError(_NONE)
    return cases.check_of(NAME, outcomes, _ADVICE)


def _outcomes(call: CallUnderTest, suffix: str = "") -> Iterator[cases.Outcome]:
    results = {id(call.fn): call.baseline}

    def result_of(fn: Function) -> Leaves:
        if id(fn) not in results:
            results[id(fn)] = call.attempt(fn)
        return results[id(fn)]

    def case(name: str, pair: BackendPair) -> cases.Outcome:
        plain, fast = as_comparable(result_of(pair.plain), result_of(pair.fast))
        outcome = cases.compared(name, pair.names[::-1], plain, fast, call.tolerance)
        if not outcome.differences and not pair.is_confirmed():
            raise CheckSkippedError(f"Nothing shows that {pair.names[0]} took another path.")
        _offer_explanation(call, pair, outcome, result_of(pair.plain), result_of(pair.fast))
        return outcome

    pairs: list[BackendPair] = []  # alive together, so that their functions' ids stay distinct
    for name, library in call.used.items():
        try:
            pairs.extend(library.model.backends(call))
        except Exception as error:  # noqa: BLE001  # a release that detsdk does not know
            yield cases.skipped(name, f"This release is unsupported: {describe(error)}.")
    for pair in pairs:
        yield cases.tried("{} against {}".format(*pair.names) + suffix, case, pair)


def _offer_explanation(
    call: CallUnderTest, pair: BackendPair, outcome: cases.Outcome, *results: Leaves
) -> None:
    def side(name: str, fn: Function, result: Leaves) -> layers.Side:
        objects = list({id(each): each for each in (*call.objects, *reachable([fn]))}.values())
        return layers.Side(name, fn, call.attempt, result, objects)

    def compare() -> layers.Comparison:
        plain, fast = map(side, pair.names[::-1], (pair.plain, pair.fast), results)
        return layers.comparing(plain, fast, as_comparable, call.tolerance)

    if outcome.case.status == "different" or (outcome.differences and NAME not in call.explainers):
        layers.offer_explanation(call, NAME, compare, f"run this layer with {pair.names[1]}")
