"""The options of `verify()`, checked before anything runs."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detsdk._contracts.model import Function
from detsdk._python.objects import type_name
from detsdk._values.batching import BatchAxis, check_axis
from detsdk._verify.calls.model_files import is_model
from detsdk.errors import UsageError, UsageTypeError

SHRINK_SECONDS = 300.0


@dataclass(frozen=True)
class VerifyOptions:
    """How to verify a function. `verify()` explains the fields that it shares."""

    #: What was asked for, which may include "all". A check that is named must not be skipped.
    checks: tuple[str, ...] = ()
    runs: int = 3
    reseed: bool = False
    update: bool = False
    bitwise: bool = False
    rtol: float | None = None
    batch_axis: BatchAxis = 0
    store_values: bool | None = None
    #: `reference`, where it is a file and where it is a callable.
    reference_path: Path | None = None
    reference_function: Function | None = None
    #: A model file or module:function, from which `reference_function` is still to be loaded.
    reference_model: str | None = None
    #: The folder for a failed check's script, and how long to look for a smaller one.
    shrink: Path | None = None
    shrink_seconds: float = SHRINK_SECONDS
    #: Further positional arguments for `backend` to try, by a name for them.
    more_inputs: Mapping[str, Sequence[Any]] = field(default_factory=dict)


def checked(
    checks: object, reference: Any, *, is_flag: bool = False, **others: Any
) -> VerifyOptions:
    """The options in their one form. The table of checks knows whether the names exist."""
    names = names_in(checks)
    function = reference if callable(reference) else None
    text = None if reference is None or function is not None else _path(reference)
    model = text if text and is_model(text, or_function=is_flag) else None
    path = Path(text) if text and not model else None
    if text and path and not os.path.basename(text):
        raise UsageError(f"The reference {text} must be a file.", code="bad-option")
    implied = [] if reference is None else ["reference" if path else "backend"]
    options = VerifyOptions(
        (*names, *implied),
        reference_path=path,
        reference_function=function,
        reference_model=model,
        **others,
    )
    for name in "reseed", "update", "bitwise", "store_values":
        value = getattr(options, name)
        if not (isinstance(value, bool) or (name == "store_values" and value is None)):
            raise UsageTypeError(f"{name} must be True or False, not {value!r}.", code="bad-option")
    if not isinstance(options.runs, numbers.Integral) or options.runs < 2:
        message = f"runs must be an integer of 2 or more, not {options.runs!r}."
        raise UsageError(message, code="bad-option")
    check_axis(options.batch_axis)
    if (rtol := options.rtol) is not None:
        if isinstance(rtol, bool) or not isinstance(rtol, numbers.Real) or not 0 < rtol < 1:
            raise UsageError(
                f"rtol must be a number between 0 and 1, not {rtol!r}.", code="bad-option"
            )
        if options.bitwise or (function is None and not model):
            message = "rtol is for a second model as reference=, and without bitwise=True. Drop it."
            raise UsageError(message, code="conflicting-options")
    if model and options.update:
        raise UsageError(
            f"The reference {model} names a model, which is never replaced. Drop update=True "
            "(--update), or name a .json file for a stored result.",
            code="conflicting-options",
        )
    if path is None and (options.update or "reference" in names):
        message = "Name the file of the stored result, with reference=PATH (--reference)."
        raise UsageError(message, code="no-reference")
    return options


def names_in(checks: object) -> list[str]:
    """The names in a list, or in a text with commas between them."""
    names = [name.strip() for name in checks.split(",")] if isinstance(checks, str) else checks
    if not isinstance(names, Iterable) or not (names := list(names)):
        raise UsageError(f"checks must name at least one check, not {checks!r}.", code="bad-option")
    return names


def _path(reference: object) -> str:
    text = os.fspath(reference) if isinstance(reference, os.PathLike) else reference
    if not isinstance(text, str) or not text or "\0" in text:
        what = repr(text) if isinstance(text, str) else type_name(reference)
        message = (
            f"reference must be a file's path or a callable, not {what}. "
            "Pass a loaded model, a session, a function or a model's file."
        )
        raise UsageTypeError(message, code="bad-option")
    return text
