"""The `reference` check: a stored result."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from detsdk._contracts.model import CheckSkippedError
from detsdk._environment import diff
from detsdk._libraries import loaded_libraries
from detsdk._python.objects import type_name
from detsdk._python.trees import parts_of
from detsdk._values import manifest
from detsdk._values.arrays import Tolerance
from detsdk._values.difference import Difference
from detsdk._values.flatten import Leaves, count_results, flatten
from detsdk._verify.calls import cases
from detsdk._verify.calls.call_under_test import NOTHING, CallUnderTest
from detsdk._verify.calls.reference_environment import changes_since, recorded
from detsdk._verify.report import Case, Check, status_of
from detsdk.errors import UsageTypeError

NAME = "reference"
_SIDES = "stored", "now"
_NAMED = 3
_DEEPEST = 8
_UPDATE = "If the change is meant, store a new reference with update=True (--update)."


def record(trial: CallUnderTest, *, store_values: bool | None) -> dict[str, Any]:
    if not count_results(trial.baseline):
        raise CheckSkippedError(NOTHING)
    return {
        "inputs": manifest.entries_of(_inputs(trial)),
        "weights": _weights(trial),
        "outputs": manifest.entries_of(trial.baseline),
        **recorded(),
        "values": manifest.values_of(trial.baseline, store_values),
    }


def check_reference(trial: CallUnderTest, stored: Mapping[str, Any]) -> Check:
    if not count_results(trial.baseline):
        raise CheckSkippedError(NOTHING)
    inputs = manifest.entries_of(_inputs(trial))
    changed = list(manifest.differences(stored["inputs"], inputs))
    found = changed or _differences(trial, stored)
    case = Case(
        "the stored result", status_of(found), max((d.error or 0 for d in found), default=0) or None
    )
    check = cases.check_of(
        NAME,
        [cases.Outcome(case, _SIDES, found, count_results(trial.baseline))],
        "",
    )
    if not found:
        return check
    if changed:
        names = ", ".join(each.output for each in changed[:_NAMED])
        return dataclasses.replace(check, reason=f"The inputs changed ({names}). {_UPDATE}")
    changes = tuple(_changes(stored, _weights(trial)))
    cause = (
        f"No recorded input changed. The likeliest cause is {changes[0].what}."
        if changes
        else "Nothing else that is recorded changed, so look for a change in the code."
    )
    size = "" if stored["values"] else " No values were stored, so sizes are of summaries only."
    return dataclasses.replace(check, reason=f"{cause}{size} {_UPDATE}", changes=changes)


def _differences(trial: CallUnderTest, stored: Mapping[str, Any]) -> list[Difference]:
    now, exact = trial.baseline, Tolerance(trial.tolerance.coarsest, is_same_way=True)
    rough = list(manifest.differences(stored["outputs"], manifest.entries_of(now)))
    return [manifest.sized(each, stored["values"], now, exact) for each in rough]


def _inputs(trial: CallUnderTest) -> Leaves:
    args, kwargs = trial.inputs.fresh()
    leaves: Leaves = {}
    for key, value in (*enumerate(args, 1), *kwargs.items()):
        own = flatten(_readable(value))
        leaves.update(
            {f"argument {key}{p.removeprefix('output')}": leaf for p, leaf in own.items()}
        )
    return leaves


def _readable(value: Any, depth: int = 0) -> Any:
    """With its type's name in place of each part that cannot be compared, such as a model."""
    try:
        flatten(value)
    except UsageTypeError:
        parts = parts_of(value) if depth < _DEEPEST else {}
        inner = {str(key): _readable(part, depth + 1) for key, part in parts.items()}
        return inner or f"a {type_name(value).rpartition('.')[2]}"
    return value


def _weights(trial: CallUnderTest) -> str | None:
    """One digest of the nearest model's weights, to tell a new checkpoint from a new machine."""
    trial.models.restore()
    for value in filter(callable, trial.objects):
        for library in loaded_libraries():
            try:
                if weights := library.weights.parameters(value):
                    return manifest.digest_of(manifest.entries_of(flatten(list(weights.values()))))
            except (TypeError, ValueError):  # they only explain a mismatch, and cannot be read
                return None
    return None


def _changes(stored: Mapping[str, Any], weights: str | None) -> Iterator[diff.EnvironmentChange]:
    if weights and stored["weights"] not in (None, weights):
        reason = "the model was trained, loaded or initialised otherwise"
        yield diff.EnvironmentChange(
            "the weights", stored["weights"][:12], weights[:12], "high", reason
        )
    yield from changes_since(stored)
