"""The lock's options that a run takes over from its reference."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from detsdk._config.settings import OPTION_VARIABLES, OPTIONS
from detsdk._libraries import thread_variables
from detsdk._lock import options as lock_options
from detsdk._receipt.facts import LAUNCH
from detsdk._receipt.file_format import RECEIPT
from detsdk._receipt.reader import DAMAGE, Receipt
from detsdk._system.cpus import usable_cores

_COUNT = "OMP_NUM_THREADS"


class Adopted(NamedTuple):
    """What is added to a run's environment, and how a note names each."""

    variables: Mapping[str, str]
    names: tuple[str, ...]


def adopted(reference: Receipt, environment: Mapping[str, str], *, has_own_lock: bool) -> Adopted:
    """The reference's options, except those that the user has given in any way.

    If the program `has_own_lock`, what that call names is left to it, so that an edit shows.
    """
    try:
        return _adopted(reference, environment, has_own_lock=has_own_lock)
    except DAMAGE as error:
        raise RECEIPT.damaged(reference.path, f"its lock cannot be read ({error})") from None


def _adopted(reference: Receipt, environment: Mapping[str, str], *, has_own_lock: bool) -> Adopted:
    firsts = {(each.kind, each.name): each.value for each in reversed(reference.facts)}
    lock = firsts.get(("environment", "lock")) or {}
    wanted: dict[str, Any] = {
        name: value
        for name, value in lock.items()
        if not has_own_lock and name in OPTIONS and name != "threads"
        if value not in (None, "", OPTIONS[name].default)
    }
    wanted.update(firsts.get((LAUNCH, "options"), {}))
    own = {"receipt", *lock_options.from_project()}
    own.update(name for name, variable in OPTION_VARIABLES.items() if variable in environment)
    texts = {name: str(value) for name, value in wanted.items() if name not in own}
    for name, text in texts.items():
        lock_options.checked(name, text, name, is_text=True)
    variables = {OPTION_VARIABLES[name]: text for name, text in texts.items()}
    threads, ranks = lock.get("threads"), firsts.get(("environment", "ranks")) or 1
    is_open = "threads" not in {*own, *texts}
    if threads and is_open and threads != _usual_threads(environment, ranks):
        # As the environment's count it yields to the program's choice, as the reference's did.
        texts["threads"] = str(lock_options.checked("threads", threads, "threads"))
        counts = [_COUNT, *filter(environment.get, thread_variables())]
        variables.update(dict.fromkeys(counts, texts["threads"]))
    return Adopted(variables, tuple(f"{name}={text}" for name, text in texts.items()))


def _usual_threads(environment: Mapping[str, str], ranks: int) -> int | None:
    """The count that a run would have here. None if a variable chooses it."""
    is_chosen = any(map(environment.get, thread_variables()))
    return None if is_chosen else max(1, usable_cores() // ranks)
