"""The options of verify(), checked before anything runs."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detsdk._contracts.model import Function
from detsdk.errors import UsageError, UsageTypeError, choices_hint

CHECKS = ("rerun", "rows", "batch-size", "threads", "process", "backend", "precision", "reference")


@dataclass(frozen=True)
class Options:
    #: In the order in which they run.
    checks: tuple[str, ...]
    #: Those that were asked for by name, and so must not be skipped.
    named: frozenset[str]
    runs: int
    reseed: bool
    bitwise: bool
    batch_axis: Any
    path: Path | None
    #: The user's own plain path.
    plain: Function | None
    update: bool
    store_values: bool | None
    #: Further positional arguments for `backend` to try, by a name for them.
    more_inputs: Mapping[str, Sequence[Any]] = field(default_factory=dict)


def checked(
    checks: object, runs: Any, reference: Any, batch_axis: Any, store_values: Any, **switches: Any
) -> Options:
    for name, value in (*switches.items(), ("store_values", store_values)):
        if not isinstance(value, bool) and (name, value is None) != ("store_values", True):
            raise UsageTypeError(f"{name} must be True or False, not {value!r}.")
    check_runs(runs, "runs")
    check_axis(batch_axis)
    names = check_names(checks, "checks")
    plain = reference if callable(reference) else None
    path = None if reference is None or plain is not None else _path(reference)
    if path is None and (switches["update"] or "reference" in names):
        raise UsageError("Name the file of the stored result, with reference=PATH (--reference).")
    named = {*names, *["reference"] * (path is not None), *["backend"] * (plain is not None)} - {
        "all"
    }
    chosen = [name for name in CHECKS if name in named or ("all" in names and name != "reference")]
    return Options(
        tuple(chosen),
        frozenset(named),
        int(runs),
        batch_axis=batch_axis,
        path=path,
        plain=plain,
        store_values=store_values,
        **switches,
    )


def check_names(checks: object, origin: str) -> list[str]:
    names = [name.strip() for name in checks.split(",")] if isinstance(checks, str) else checks
    if not isinstance(names, Iterable) or not (names := list(names)):
        raise UsageError(f"{origin} must name at least one check, not {checks!r}.")
    for name in names:
        if name not in (*CHECKS, "all"):
            hint = choices_hint(str(name), (*CHECKS, "all"))
            raise UsageError(f"{origin} names {name!r}, which is not a check. {hint}")
    return names


def check_runs(runs: object, origin: str) -> None:
    if not isinstance(runs, numbers.Integral) or int(runs) < 2:
        raise UsageError(f"{origin} must be an integer of 2 or more, not {runs!r}.")


def check_axis(batch_axis: object) -> None:
    axes = (
        [each for each in batch_axis.values() if each is not None]
        if isinstance(batch_axis, Mapping)
        else [batch_axis]
    )
    if any(not isinstance(axis, int) or isinstance(axis, bool) for axis in axes):
        raise UsageTypeError(
            "batch_axis must be an integer, or map arguments' positions and keywords to integers "
            f"or None, not {batch_axis!r}."
        )


def _path(reference: object) -> Path:
    text = os.fspath(reference) if isinstance(reference, os.PathLike) else reference
    if not isinstance(text, str) or not os.path.basename(text) or "\0" in text:
        raise UsageTypeError(f"reference must be a file's path or a callable, not {reference!r}.")
    return Path(text)
