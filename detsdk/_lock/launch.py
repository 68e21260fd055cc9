"""Starting another program under the lock."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from detsdk._core.errors import DetsdkError
from detsdk._core.settings import OPTION_VARIABLES, Settings
from detsdk._lock import children, complaints
from detsdk._lock.api import apply
from detsdk._lock.layer import Layer
from detsdk._lock.options import resolve
from detsdk._lock.threads import count_from_environment
from detsdk._lock.values import checked

_STARTUP_FOLDER = str(Path(__file__).parent / "_startup")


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
    threads = values.get("threads") or count_from_environment()
    settings = Settings(threads=threads, skip=values.get("skip", frozenset()))
    layer = Layer(settings, None, keep_streams=False)
    applied = layer.apply(lambda slot: slot.control.early and slot.library.is_installed)
    environment = dict(os.environ)
    list(layer.undo())
    controls = [slot.control for slot in applied]
    complaints.warn_once(f"{each.name}: {each.conflict}." for each in controls if each.conflict)

    environment.pop(children.SEEDED_VARIABLE, None)
    paths = filter(None, (_STARTUP_FOLDER, environment.get("PYTHONPATH")))
    return {**environment, "PYTHONPATH": os.pathsep.join(paths)}


def lock_at_startup() -> None:
    try:
        apply(resolve({}), withhold_seeds=not children.claim_launchers_seed(), at_startup=True)
    except DetsdkError as error:
        # site would print an exception and then run the program unlocked.
        print(f"detsdk: error: {error}", file=sys.stderr, flush=True)
        os._exit(2)
