"""The one thread count that every pool gets."""

from __future__ import annotations

import contextlib

from detsdk._core.cores import usable_cores
from detsdk._core.variables import users_value
from detsdk._libraries import loaded_libraries
from detsdk._libraries.native import THREAD_VARIABLES, outer_count


def count_from_environment() -> int:
    for name in THREAD_VARIABLES:
        first = outer_count(users_value(name) or "")
        if first.isdecimal() and int(first) > 0:
            return int(first)
    return usable_cores()


def default_count() -> int:
    """What the program has chosen, else what its environment asks for, else the cores."""
    for library in loaded_libraries():
        # A release that the adapter does not know is reported by its thread control.
        with contextlib.suppress(AttributeError, LookupError):
            if count := library.adapter.chosen_threads():
                return count
    return count_from_environment()
