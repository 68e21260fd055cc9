"""What each option of lock() accepts, as a Python value and as text."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

from detsdk._config.settings import GROUPS
from detsdk._libraries import all_libraries
from detsdk.errors import UsageError, choices_hint

MAX_SEED = 2**32 - 1
MAX_THREADS = 4096  # far past any machine, and OpenMP aborts when it cannot start a thread
_TRUTH = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


class _RefusedError(Exception):
    """The message continues the sentence "<option> ..."."""


def _is_bool(value: object) -> bool:
    return isinstance(value, bool) or str(getattr(value, "dtype", "")).endswith("bool")


def _integer(low: int, high: int) -> Callable[[Any, bool], int]:
    def check(value: Any, is_text: bool) -> int:
        refusal = _RefusedError(f"must be an integer from {low} to {high}, not {value!r}.")
        if is_text and re.fullmatch(r"\s*\+?[0-9]{1,20}\s*", value):
            value = int(value)
        if _is_bool(value):
            raise refusal
        try:
            number = operator.index(value)
        except TypeError:
            raise refusal from None
        if not low <= number <= high:
            raise refusal
        return number

    return check


def _switch(value: Any, is_text: bool) -> bool:
    if is_text and value.strip().lower() in _TRUTH:
        return _TRUTH[value.strip().lower()]
    if not _is_bool(value):
        raise _RefusedError(f"must be true or false, not {value!r}.")
    return bool(value)


def _ops(value: Any, is_text: bool) -> str:
    mode = value.strip().lower() if is_text else value
    if not isinstance(mode, str) or mode not in ("raise", "warn"):
        raise _RefusedError(f"must be 'raise' or 'warn', not {value!r}.")
    return mode


def _names(value: Any) -> list[str]:
    if isinstance(value, str):
        value = value.replace(",", " ").split()
    if not isinstance(value, Iterable) or isinstance(value, (bytes, dict)):
        raise _RefusedError(f"must be a list of names, not {value!r}.")
    names = list(value)
    for name in names:
        if not isinstance(name, str):
            raise _RefusedError(f"must be a list of names, but holds {name!r}.")
    return names


def _skip(value: Any, is_text: bool) -> frozenset[str]:
    return frozenset(map(_skip_name, _names(value)))


def _skip_name(name: str) -> str:
    if name in GROUPS:
        return name
    libraries = [library for library in all_libraries() if library.control_specs]
    names = [library.name for library in libraries]
    singles = [control for library in libraries for control in library.control_specs]
    if name in names or name in singles:
        return name
    for library in libraries:
        if name in library.aliases:
            return library.name
    known = singles if "." in name else [*GROUPS, *names]
    raise _RefusedError(
        f"names {name!r}, which is no group, library or control. {choices_hint(name, known)}"
    )


def _modules(value: Any, is_text: bool) -> frozenset[str]:
    names = _names(value)
    for name in names:
        if not all(map(str.isidentifier, name.split("."))):
            raise _RefusedError(f"must be a list of modules' names, but holds {name!r}.")
    return frozenset(names)


_CHECKS: dict[str, Callable[[Any, bool], object]] = {
    "seed": _integer(0, MAX_SEED),
    "threads": _integer(1, MAX_THREADS),
    "ops": _ops,
    "skip": _skip,
    "exempt": _modules,
    "include": _modules,
}


def checked(option: str, value: object, origin: str, *, is_text: bool = False) -> Any:
    """The value in its one form. `origin` is the error's subject, such as "DETSDK_SEED"."""
    try:
        return _CHECKS.get(option, _switch)(value, is_text)
    except _RefusedError as refusal:
        raise UsageError(f"{origin} {refusal}") from None
