"""verify()."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from detsdk._blame.divergence import Divergence
from detsdk._contracts.model import CheckSkippedError, Function
from detsdk._libraries import computing_libraries, loaded_libraries
from detsdk._lock import wording
from detsdk._lock.engine import ENGINE
from detsdk._python.objects import type_name
from detsdk._values.compare import compare
from detsdk._values.flatten import Leaves
from detsdk._verify.calls import options as verify_options
from detsdk._verify.calls import reference_file
from detsdk._verify.calls.batches import Batches
from detsdk._verify.calls.call_under_test import BatchAxis, CallUnderTest
from detsdk._verify.calls.checks import (
    backend,
    batch_size,
    precision,
    process,
    rerun,
    rows,
    threads,
)
from detsdk._verify.calls.checks import reference as stored_results
from detsdk._verify.calls.options import Options
from detsdk._verify.report import (
    EXACT,
    Check,
    VerifyReport,
    describe_environment,
    judged,
    verdict_of,
)
from detsdk.errors import UsageTypeError, describe, refuse_unknown

_OPTIONS = (
    "kwargs",
    "checks",
    "runs",
    "reseed",
    "reference",
    "update",
    "bitwise",
    "batch_axis",
    "store_values",
)


def verify(
    fn: Any,
    /,
    *args: object,
    kwargs: Mapping[str, object] | None = None,
    checks: str | Iterable[str] = ("rerun",),
    runs: int = 3,
    reseed: bool = False,
    reference: str | os.PathLike[str] | Callable[..., object] | None = None,
    update: bool = False,
    bitwise: bool = False,
    batch_axis: BatchAxis = 0,
    store_values: bool | None = None,
    **unknown: NoReturn,
) -> VerifyReport:
    """Call `fn(*args, **kwargs)` in several ways, and compare the outputs.

    The model, its arguments, the random state and the settings are left as they were. Exceptions
    from the plain call pass through.

    Args:
        fn: A model or any other callable, an ONNX Runtime session, or a net of OpenCV's, Caffe's
            or Caffe2's.
        args: Its positional arguments.
        kwargs: Its keyword arguments.
        checks: "all", or some of "rerun", "rows", "batch-size", "threads", "process", "backend",
            "precision" and "reference". One that is named must not be skipped.
        runs: How many runs must agree in "rerun", 2 or more.
        reseed: Start each run from the same random state, for a function that is meant to draw.
        reference: The file of a stored result, which adds the check "reference". Or a callable
            that computes the same, which adds "backend" and takes the place of the plain path.
        update: Store this result in that file, if the other checks pass.
        bitwise: Let a difference of rounding size fail in every check.
        batch_axis: The inputs' batch axis, or each batched argument's, by position or keyword.
        store_values: Whether the file holds the outputs' values. By default, up to 4 MB.

    Raises:
        DetsdkError: At bad input, a missing or damaged reference, and an output that cannot be
            compared.
    """
    try:
        refuse_unknown("verify", unknown, _OPTIONS)
    except UsageTypeError as error:
        raise UsageTypeError(f"{error} The function's own go in kwargs={{...}}.") from None
    function = as_function(fn)
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise UsageTypeError(f"kwargs must be a mapping, not a {type_name(kwargs)}.")
    plain = next(filter(None, _wrapped(reference)), reference)
    options = verify_options.checked(
        checks, runs, plain, batch_axis, store_values, reseed=reseed, update=update, bitwise=bitwise
    )
    name = getattr(function, "__name__", None) or type(function).__name__
    return verify_with(function, args, kwargs or {}, options, name)


def _wrapped(value: object) -> Iterable[Function | None]:
    return (library.model.as_function(value) for library in computing_libraries().values())


def as_function(fn: Any) -> Function:
    function = next(filter(None, _wrapped(fn)), fn)
    if not callable(function):
        raise UsageTypeError(f"verify() needs a model or another callable, not a {type_name(fn)}.")
    return function


def verify_with(
    fn: Function,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    options: Options,
    name: str,
    on_check: Callable[[str], None] = lambda name: None,
    on_outputs: Callable[[Leaves], None] = lambda leaves: None,
) -> VerifyReport:
    stored = None
    if options.path and options.update:
        reference_file.check_replaceable(options.path)
    elif options.path:
        stored = reference_file.read(options.path)
    done: list[Check] = []
    with CallUnderTest(fn, args, kwargs, reseed=options.reseed) as trial:
        on_outputs(trial.baseline)
        # Before the checks, some of which bring in a compiler of their own.
        gaps = ENGINE.portability_gaps(ENGINE.top) if ENGINE.top else {}
        if gaps:
            done.append(
                Check(
                    "portable",
                    "skipped",
                    0,
                    0,
                    " ".join(each.text for each in wording.of_gaps(gaps)),
                )
            )
        table = _table(trial, options, stored, done)
        for check in options.checks:
            on_check(check)
            try:
                result = table[check]()
            except CheckSkippedError as error:
                result = Check(check, "skipped", 0, 0, reason=str(error))
            done.append(judged(result, is_named=check in options.named, bitwise=options.bitwise))
        divergence = _divergence(trial, done)
    notes = [*trial.notes, *trial.inputs.notes(), *trial.models.notes()]
    lock = _lock_settings()
    if lock is None and any(check.differences and check.name in EXACT for check in done):
        notes.append("This process is not locked. Call detsdk.lock(seed) first.")
    environment = describe_environment(lock, _loaded_versions())
    verdict = verdict_of(name, done)
    if gaps and all(check.ok for check in done[1:]):
        verdict = (
            f"{name} may differ on another CPU: portable mode does not cover {' or '.join(gaps)}."
        )
    return VerifyReport(
        verdict,
        tuple(done),
        environment,
        (*notes, *trial.randomness.notes.values()),
        divergence,
    )


def _divergence(trial: CallUnderTest, checks: Sequence[Check]) -> Divergence | None:
    """The verdict stands whatever becomes of the search."""
    for check in checks:
        if not check.ok and check.name in trial.explainers:
            try:
                if found := trial.explainers[check.name]():
                    return found
            except Exception as error:  # noqa: BLE001
                trial.notes.append(
                    f"Where {check.name} goes wrong was not found: {describe(error)}"
                )
    return None


def _table(
    trial: CallUnderTest, options: Options, stored: Mapping[str, Any] | None, done: Sequence[Check]
) -> dict[str, Callable[[], Check]]:
    @functools.cache
    def batches() -> Batches:
        trial.require_repeatable()
        found = Batches(trial, options.batch_axis)
        trial.notes += found.notes()
        return found

    def store() -> Check:
        assert options.path
        if failed := [check.name for check in done if not check.ok]:
            raise CheckSkippedError(f"Nothing was stored, because {' and '.join(failed)} failed.")
        contents = stored_results.record(trial, store_values=options.store_values)
        if any(compare(trial.baseline, trial.run())):
            raise CheckSkippedError("Nothing was stored, because it does not repeat.")
        reference_file.write(options.path, contents)
        check = stored_results.check_reference(trial, reference_file.read(options.path))
        return replace(check, reason=f"Stored in {options.path}.")

    return {
        "rerun": lambda: rerun.check_rerun(trial, options.runs),
        "rows": lambda: rows.check_rows(batches()),
        "batch-size": lambda: batch_size.check_batch_size(batches()),
        "threads": lambda: threads.check_threads(trial),
        "process": lambda: process.check_process(trial),
        "backend": lambda: backend.check_backend(trial, options.plain, options.more_inputs),
        "precision": lambda: precision.check_precision(trial),
        "reference": store
        if stored is None
        else lambda: stored_results.check_reference(trial, stored),
    }


def _lock_settings() -> dict[str, int | None] | None:
    if ENGINE.top is None:
        return None
    settings = ENGINE.top.settings
    return {"seed": settings.seed_in_use, "threads": settings.threads_in_use}


def _loaded_versions() -> dict[str, str]:
    return {
        library.name: str(getattr(sys.modules[library.module], "__version__", "unknown"))
        for library in loaded_libraries()
        if library.packages
    }
