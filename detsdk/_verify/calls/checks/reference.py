"""The `reference` check: a stored result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from detsdk._config.settings import with_later_options
from detsdk._contracts.model import CheckSkippedError
from detsdk._environment import current, diff, formats
from detsdk._environment.model import Environment
from detsdk._libraries import loaded_libraries
from detsdk._python.objects import type_name
from detsdk._python.trees import parts_of
from detsdk._values import manifest
from detsdk._values.arrays import Tolerance
from detsdk._values.compare import compare
from detsdk._values.flatten import Leaves, flatten
from detsdk._verify.calls import cases, lock_facts, reference_file
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.report import Case, Check, some, status_of
from detsdk.errors import UsageTypeError

NAME = "reference"
_DEEPEST = 8


def check(call: CallUnderTest) -> Check:
    """Compare the inputs and the outputs with the file, into which `update` first stores them."""
    path = call.options.reference_path
    assert path
    if call.options.update:
        _store(call, path)
    stored, compared = reference_file.read(path), call.require_results()
    changed_inputs = list(manifest.differences(stored["inputs"], _inputs(call)))
    exact = Tolerance(call.tolerance.coarsest, is_same_way=True)
    found = changed_inputs or [
        manifest.sized(each, stored["values"], call.baseline, exact)
        for each in manifest.differences(stored["outputs"], manifest.entries_of(call.baseline))
    ]
    error = max((each.error or 0 for each in found), default=0) or None
    case = Case("the stored result", status_of(found), error)
    result = cases.check_of(NAME, [cases.Outcome(case, ("stored", "now"), found, compared)], "")
    if call.options.update:
        return replace(result, reason=f"Stored in {path}.")
    if changed_inputs:
        return replace(result, reason=f"The inputs changed ({some([e.output for e in found])}).")
    return _explained(result, stored, _weights(call)) if found else result


def _store(call: CallUnderTest, path: Path) -> None:
    if failed := [each.name for each in call.checks if not each.ok]:
        raise CheckSkippedError(f"Nothing was stored, because {' and '.join(failed)} failed.")
    call.require_results()
    environment = _environment()
    contents = {
        "inputs": _inputs(call),
        "weights": _weights(call),
        "outputs": manifest.entries_of(call.baseline),
        "lock": environment.lock,
        "environment": formats.for_reference(environment),
        # Last, so that the rest can be read without scrolling past them.
        "values": manifest.values_of(call.baseline, call.options.store_values),
    }
    if any(compare(call.baseline, call.run())):
        raise CheckSkippedError("Nothing was stored, because it does not repeat.")
    reference_file.write(path, contents)


def _explained(result: Check, stored: Mapping[str, Any], weights: str | None) -> Check:
    """A failed check, with what has changed since the reference was stored."""
    changes = tuple(_changes(stored, weights))
    unrecorded = "the code or the weights" if weights and not stored["weights"] else "the code"
    cause = (
        f"No recorded input changed. The likeliest cause is {changes[0].what}."
        if changes
        else f"Nothing else that is recorded changed, so look for a change in {unrecorded}."
    )
    size = "" if stored["values"] else " No values were stored, so sizes are of summaries only."
    return replace(result, reason=cause + size, changes=changes)


def _environment() -> Environment:
    lock = lock_facts.options()
    if lock is not None:
        del lock["strict"]  # it changes no result
        lock = {name: sorted(v) if isinstance(v, frozenset) else v for name, v in lock.items()}
    return current.in_full(lock)


def _inputs(call: CallUnderTest) -> manifest.Entries:
    args, kwargs = call.inputs.fresh()
    leaves: Leaves = {}
    for key, value in (*enumerate(args, 1), *kwargs.items()):
        for place, leaf in flatten(_readable(value)).items():
            leaves[f"argument {key}{place.removeprefix('output')}"] = leaf
    return manifest.entries_of(leaves)


def _readable(value: Any, depth: int = 0) -> Any:
    """The value, with a type's name for each part that cannot be compared, such as a model."""
    try:
        flatten(value)
    except UsageTypeError:
        parts = parts_of(value) if depth < _DEEPEST else {}
        inner = {str(key): _readable(part, depth + 1) for key, part in parts.items()}
        return inner or f"a {type_name(value).rpartition('.')[2]}"
    return value


def _weights(call: CallUnderTest) -> str | None:
    """One digest of the nearest model's weights, to tell a new checkpoint from a new machine."""
    call.models.restore()
    for value in filter(callable, call.objects):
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
        digests = stored["weights"][:12], weights[:12]
        yield diff.EnvironmentChange("the weights", *digests, "high", reason)
    lock = with_later_options(stored["lock"])
    saved = replace(formats.from_audit_or_reference(stored["environment"]), lock=lock)
    yield from diff.changes_between(saved, _environment())
