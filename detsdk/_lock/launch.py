"""Starting another program under the lock."""

from __future__ import annotations

import os
from collections.abc import Mapping

from detsdk._config.settings import OPTION_VARIABLES, Settings
from detsdk._libraries.python.commands import startup_path
from detsdk._lock import child_lock, children, wording
from detsdk._lock.api import apply, with_portability
from detsdk._lock.frame import LockFrame
from detsdk._lock.options import resolve
from detsdk._lock.threads import count_from_environment, share_of_cores
from detsdk._lock.values import checked
from detsdk._random import lock_state
from detsdk._system.environ import PARENT_VARIABLE, SEEDED_VARIABLE
from detsdk.errors import DetsdkError


def set_options(flags: Mapping[str, str | None]) -> None:
    """Pass command-line options on as DETSDK_*, and check every source before anything runs."""
    given = {option: text for option, text in flags.items() if text is not None}
    for option, text in given.items():
        checked(option, text, f"--{option}", is_text=True)
    os.environ.update({OPTION_VARIABLES[option]: text for option, text in given.items()})
    resolve({})


def locked_environment() -> dict[str, str]:
    """Any program gets the lock's variables from it, and Python locks itself as it starts."""
    values = resolve({}).values
    threads = values.get("threads") or count_from_environment() or share_of_cores()
    settings = Settings(threads=threads, skip=values.get("skip", frozenset()))
    if values.get("portable"):
        settings = with_portability(Settings(**values), None, values)
    layer = LockFrame(settings, None)
    applied = layer.apply(lambda slot: slot.spec.is_early and slot.library.is_installed)
    environment = dict(os.environ)
    list(layer.undo())
    lock_state.warn_once(*wording.of_conflicts(applied))

    environment.pop(PARENT_VARIABLE, None)
    return {**environment, SEEDED_VARIABLE: "", "PYTHONPATH": startup_path(environment)}


def lock_at_startup() -> None:
    child_lock.at_startup()
    has_the_seed = children.claim_launchers_seed()
    try:
        if not children.is_heir():
            apply(resolve({}), withhold_seeds=not has_the_seed, at_startup=True)
    except DetsdkError as error:
        child_lock.exit_at_startup(error)
