"""The options of `verify_program()` and of its command, checked before anything runs."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detsdk._config.settings import OPTION_VARIABLES
from detsdk._lock import values
from detsdk._lock.options import resolve
from detsdk.errors import UsageError, UsageTypeError

_NEED_THE_LOCK = ("skip", "strict", "portable")


@dataclass(frozen=True)
class Options:
    """How to verify a program. `verify_program()` explains each field."""

    runs: int = 3
    steps: int | None = None
    timeout: float | None = None
    no_lock: bool = False
    allow_overwrite: bool = False
    keep: Path | None = None
    trace: Path | None = None
    #: The lock's options that were given, as DETSDK_* variables.
    variables: Mapping[str, str] = field(default_factory=dict)


def checked(given: Mapping[str, Any], lock: Mapping[str, Any], *, are_flags: bool) -> Options:
    """The options in their one form. If they `are_flags`, errors say so, and `lock` holds text."""

    def named(option: str) -> str:
        return f"--{option.replace('_', '-')}" if are_flags else option

    locking = {
        option: values.checked(option, value, named(option), is_text=are_flags)
        for option, value in lock.items()
        if value is not None
    }
    resolve({})  # the environment and pyproject.toml
    options = Options(
        **{option: _CHECKS[option](value, named(option)) for option, value in given.items()},
        variables={OPTION_VARIABLES[option]: _text(value) for option, value in locking.items()},
    )
    if options.no_lock and any(map(locking.get, _NEED_THE_LOCK)):
        others = "{}, {} or {}".format(*map(named, _NEED_THE_LOCK))
        raise UsageError(f"{named('no_lock')} cannot go with {others}.", code="conflicting-options")
    return options


def _text(value: object) -> str:
    return ",".join(sorted(value)) if isinstance(value, frozenset) else str(value)


def _require(is_right_type: bool, is_in_range: Callable[[], object], message: str) -> None:
    """Raise unless the value has the right type and then passes the function `is_in_range`."""
    if not is_right_type:
        raise UsageTypeError(message, code="bad-option")
    if not is_in_range():
        raise UsageError(message, code="bad-option")


def _is_a(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _runs(value: Any, name: str) -> int:
    message = f"{name} must be an integer of 2 or more, not {value!r}."
    _require(_is_a(value, numbers.Integral), lambda: value >= 2, message)
    return int(value)


def _steps(value: Any, name: str) -> int | None:
    if value is None:
        return None
    message = f"{name} must be 1 or more, and whole, not {value!r}."
    _require(_is_a(value, numbers.Integral), lambda: value >= 1, message)
    return int(value)


def _timeout(value: Any, name: str) -> float | None:
    if value is None:
        return None
    message = f"{name} must be a number of seconds above 0, not {value!r}."
    _require(_is_a(value, numbers.Real), lambda: 0 < value < math.inf, message)
    return float(value)


def _switch(value: Any, name: str) -> bool:
    if not isinstance(value, bool):
        raise UsageTypeError(f"{name} must be True or False, not {value!r}.", code="bad-option")
    return value


def _path(value: Any, name: str) -> Path | None:
    if value is None:
        return None
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    message = f"{name} must be a path, not {value!r}."
    _require(isinstance(text, str), lambda: text and "\0" not in text, message)
    return Path(text)


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "runs": _runs,
    "steps": _steps,
    "timeout": _timeout,
    "no_lock": _switch,
    "allow_overwrite": _switch,
    "keep": _path,
    "trace": _path,
}
