"""The `backend` check: each accelerated, fused or compiled path against the plain one."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from detsdk._blame.divergence import Divergence
from detsdk._contracts.model import BackendPair, CheckSkippedError, Function
from detsdk._python.object_graph import reachable
from detsdk._values.comparable import as_comparable
from detsdk._values.flatten import Leaves
from detsdk._verify.calls import cases
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.calls.layers import first_wrong_layer
from detsdk._verify.report import Check
from detsdk.errors import describe

NAME = "backend"
_NONE = (
    "It uses no library that has a second backend. To compare it with a function of your own, "
    "pass that as reference=."
)
_ADVICE = (
    "The two ways of computing it disagree. More than rounding is a fault in one of them: use the "
    "plain one, and run `detsdk audit --probe`."
)


def check_backend(
    trial: CallUnderTest, reference: Function | None, more_inputs: Mapping[str, Sequence[Any]]
) -> Check:
    trial.require_repeatable(allows_draws=reference is not None)
    if reference is not None:  # the user's own code, so its exceptions pass through
        trusted, own = as_comparable(trial.run(reference), trial.baseline)
        sides = "the reference", "the function"
        outcome = cases.compared("against your reference", sides, trusted, own, trial.tolerance)
        _offer_explanation(trial, BackendPair(sides[::-1], trial.fn, reference), outcome)
        return cases.check_of(NAME, [outcome], _ADVICE)
    outcomes = list(_outcomes(trial))
    for label, args in more_inputs.items():
        with CallUnderTest(trial.fn, args, {}, reseed=False) as other:
            others = list(_outcomes(other, f", on {label}"))
        outcomes += [each for each in others if each.case.status != "skipped"]
    if not outcomes:
        raise CheckSkippedError(_NONE)
    return cases.check_of(NAME, outcomes, _ADVICE)


def _outcomes(trial: CallUnderTest, suffix: str = "") -> Iterator[cases.Outcome]:
    results = {id(trial.fn): trial.baseline}

    def result_of(fn: Function) -> Leaves:
        if id(fn) not in results:
            results[id(fn)] = trial.attempt(fn)
        return results[id(fn)]

    def case(pair: BackendPair, name: str) -> cases.Outcome:
        plain, fast = as_comparable(result_of(pair.plain), result_of(pair.fast))
        outcome = cases.compared(name, pair.names[::-1], plain, fast, trial.tolerance)
        if not outcome.differences and not pair.is_confirmed():
            raise CheckSkippedError(f"Nothing shows that {pair.names[0]} took another path.")
        _offer_explanation(trial, pair, outcome)
        return outcome

    pairs = list(_pairs(trial))  # alive together, so that their functions' ids stay distinct
    for pair in pairs:
        if isinstance(pair, BackendPair):
            name = "{} against {}".format(*pair.names) + suffix
            yield cases.tried(name, functools.partial(case, pair, name))
        else:
            yield pair


def _offer_explanation(trial: CallUnderTest, pair: BackendPair, outcome: cases.Outcome) -> None:
    def explain() -> Divergence | None:
        runs = lambda: trial.attempt(pair.plain), lambda: trial.attempt(pair.fast)
        objects = [*trial.objects, *reachable([pair.plain])]
        return first_wrong_layer(
            trial, runs, pair.names[::-1], objects, f"run this layer with {pair.names[1]}"
        )

    if outcome.case.status == "different" or (outcome.differences and NAME not in trial.explainers):
        trial.explainers[NAME] = explain


def _pairs(trial: CallUnderTest) -> Iterator[BackendPair | cases.Outcome]:
    for name, library in trial.used.items():
        try:
            yield from library.model.backends(trial)
        except Exception as error:  # noqa: BLE001  # a release that detsdk does not know
            yield cases.skipped(name, f"This release is unsupported: {describe(error)}.")
