"""The one thread count that every pool gets."""

from __future__ import annotations

import contextlib
import dataclasses

from detsdk._config.settings import Settings
from detsdk._libraries import loaded_libraries, thread_variables
from detsdk._system import ranks
from detsdk._system.cpus import usable_cores
from detsdk._system.environ import users_value


def count_from_environment() -> int | None:
    for name in thread_variables():
        first = (users_value(name) or "").partition(",")[0].strip()  # of OpenMP's nested counts
        if first.isdecimal() and int(first) > 0:
            return int(first)
    return None


def chosen_count() -> int | None:
    """What the program has chosen, else what its environment asks for."""
    for library in loaded_libraries():
        # A release that detsdk does not know is reported by its thread control.
        with contextlib.suppress(AttributeError, LookupError):
            if count := library.controls.chosen_threads():
                return count
    return count_from_environment()


def share_of_cores() -> int:
    return max(1, usable_cores() // ranks.local_size())


def for_child(parent: Settings, *, is_rank: bool = False, is_worker: bool = False) -> Settings:
    if (count := count_from_environment()) and count != parent.threads and not parent.threads_given:
        return dataclasses.replace(parent, threads=count, threads_chosen=True)
    if parent.threads_chosen or not (is_rank or is_worker):
        return parent
    return dataclasses.replace(parent, threads=1 if is_worker else share_of_cores())
