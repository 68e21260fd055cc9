"""verify()."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import NoReturn

from detsdk._core.errors import UsageError, UsageTypeError, choices_hint, refuse_unknown
from detsdk._core.objects import type_name
from detsdk._libraries import loaded_libraries
from detsdk._lock.engine import ENGINE
from detsdk._verify import rerun
from detsdk._verify.inputs import Inputs
from detsdk._verify.randomness import Randomness
from detsdk._verify.report import VerifyReport, describe_environment, verdict_for

_CHECKS = (rerun.NAME,)


def verify(
    fn: Callable[..., object],
    /,
    *args: object,
    kwargs: Mapping[str, object] | None = None,
    checks: str | Iterable[str] = ("rerun",),
    runs: int = 3,
    reseed: bool = False,
    **unknown: NoReturn,
) -> VerifyReport:
    """Call `fn(*args, **kwargs)` several times, and compare the outputs' dtypes, shapes and bytes.

    What `fn` changes in its arguments is put back after each run. Its exceptions pass through.

    Args:
        fn: A model, or any other callable.
        args: Its positional arguments.
        kwargs: Its keyword arguments.
        checks: The names of the checks, or "all". This release has "rerun".
        runs: How many runs must agree, 2 or more.
        reseed: Start each run from the same random state, for a function that is meant to draw.

    Raises:
        DetsdkError: At bad input, and at an output that cannot be compared.
    """
    try:
        refuse_unknown("verify", unknown, ("kwargs", "checks", "runs", "reseed"))
    except UsageTypeError as error:
        raise UsageTypeError(f"{error} The function's own go in kwargs={{...}}.") from None
    if not callable(fn):
        raise UsageTypeError(f"verify() needs a model or another callable, not a {type_name(fn)}.")
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise UsageTypeError(f"kwargs must be a mapping, not a {type_name(kwargs)}.")
    if not isinstance(reseed, bool):
        raise UsageTypeError(f"reseed must be True or False, not {reseed!r}.")
    check_names(checks, "checks")
    check_runs(runs, "runs")

    inputs = Inputs(args, kwargs or {})
    randomness = Randomness([fn, *args, *inputs.kwargs.values()])
    with ExitStack() as afterwards:
        afterwards.callback(randomness.saved())
        afterwards.callback(inputs.restore)
        check = rerun.check_rerun(fn, inputs, randomness, int(runs), reseed)

    notes = list(inputs.notes())
    lock = _lock_settings()
    if lock is None and check.differences:
        notes.append("This process is not locked. Call detsdk.lock(seed) first.")
    return VerifyReport(
        verdict_for(getattr(fn, "__name__", None) or type(fn).__name__, check),
        (check,),
        describe_environment(lock, _loaded_versions()),
        (*notes, *randomness.notes.values()),
    )


def check_names(checks: object, origin: str) -> None:
    names = checks.split(",") if isinstance(checks, str) else checks
    if not isinstance(names, Iterable) or not (names := list(names)):
        raise UsageError(f"{origin} must name at least one check, not {checks!r}.")
    for name in names:
        if name not in (*_CHECKS, "all"):
            hint = choices_hint(str(name), (*_CHECKS, "all"))
            raise UsageError(
                f"{origin} names {name!r}, which is not a check in this release. {hint}"
            )


def check_runs(runs: object, origin: str) -> None:
    if not isinstance(runs, numbers.Integral) or int(runs) < 2:
        raise UsageError(f"{origin} must be an integer of 2 or more, not {runs!r}.")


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
