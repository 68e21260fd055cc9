"""Starting another program under the lock, and locking that program as it starts."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping

from detsdk._config.settings import OPTION_VARIABLES, ThreadCount
from detsdk._libraries import all_libraries
from detsdk._lock import api, child_lock
from detsdk._lock.frame import LockFrame, conflicts_of
from detsdk._lock.options import Role, checked, read_request, resolve
from detsdk._random import lock_state
from detsdk._system import PARENT_VARIABLE, SEEDED_VARIABLE, startup_path
from detsdk.errors import DetsdkError


def set_options(flags: Mapping[str, str | None]) -> None:
    """Pass command-line options on as DETSDK_*, and check every source before anything runs."""
    given = {option: text for option, text in flags.items() if text is not None}
    for option, text in given.items():
        checked(option, text, f"--{option.replace('_', '-')}", is_text=True)
    os.environ.update({OPTION_VARIABLES[option]: text for option, text in given.items()})
    read_request({})


def begin_receipt() -> None:
    """Check the receipt before anything runs, and tell every process of the job where it is."""
    if path := read_request({}).values.get("receipt"):
        from detsdk._receipt.writer import ReceiptWriter, begin_job

        ReceiptWriter(path)
        os.environ[OPTION_VARIABLES["receipt"]] = path
        begin_job(path)


def locked_environment() -> dict[str, str]:
    """Return an environment that gives any program the lock's variables, and locks a Python."""
    request = read_request({})
    count = ThreadCount(api.threads_from_environment() or api.share_of_cores(), "default")
    settings = resolve(request, None, Role(lambda: count))
    api.check_portable(settings, {})
    lock = LockFrame(settings, None)
    applied = lock.apply(lambda each: each.spec.is_early and each.library.is_installed)
    environment = dict(os.environ)
    lock.undo()
    lock_state.warn_once(*conflicts_of(applied))

    environment.pop(PARENT_VARIABLE, None)
    return {**environment, SEEDED_VARIABLE: "", "PYTHONPATH": startup_path(environment)}


def lock_at_startup(*, is_launched: bool) -> None:
    """Take the parent's lock, or else, if `is_launched`, that of `detsdk run`."""
    try:
        if (config := os.environ.pop(PARENT_VARIABLE, None)) is not None:
            child_lock.lock_child(config, is_command=True)
        has_the_seed = is_launched and _claim_seed()
        if is_launched and not lock_state.is_locked_by_parent:
            api.apply(read_request({}), withholds_seeds=not has_the_seed, at_startup=True)
    except DetsdkError as error:  # site would print it, and then run the program unlocked
        print(f"detsdk: error: {error}", file=sys.stderr, flush=True)
        os._exit(2)


def _claim_seed() -> bool:
    """Take the seed of `detsdk run`, if this is the first Python process or a rank."""
    # A cluster can set RANK for the launcher too, so its rank 0 differs only in LOCAL_RANK.
    rank = ",".join(os.environ.get(name, "") for name in ("RANK", "LOCAL_RANK"))
    holder, _, holders_rank = os.environ.get(SEEDED_VARIABLE, "").partition(":")
    # A parent that names its own rank after it has started passes that on to its workers.
    marks = {library.worker_argument for library in all_libraries()} - {""}
    is_helper = sys.argv[:1] == ["-c"] or not marks.isdisjoint(sys.argv)  # -c: multiprocessing
    if holder not in ("", str(os.getpid())) and (holders_rank == rank or is_helper):
        return False
    os.environ[SEEDED_VARIABLE] = f"{os.getpid()}:{rank}"
    return True
