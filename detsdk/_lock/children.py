"""Which processes must not take the seed, because they would all draw the same numbers."""

from __future__ import annotations

import os
import sys

from detsdk._core.modules import is_user_file

SEEDED_VARIABLE = "_DETSDK_SEEDED"
NOT_SEEDED = (
    "This process is not seeded: `detsdk run` gave the seed to the Python that started it. "
    "To give it that seed too, make `import detsdk.auto` its first line."
)
_LOKY_ARGUMENT = "--process-name"  # multiprocessing starts its workers with -c


def is_reimporting_main() -> bool:
    """Whether this is a spawned child running the top of its parent's script."""
    process = sys.modules.get("multiprocessing.process")
    return process is not None and getattr(process.current_process(), "_inheriting", False)


def is_worker() -> bool:
    """Whether multiprocessing, or a pool built on it, has started this process."""
    process = sys.modules.get("multiprocessing.process")
    return is_reimporting_main() or bool(process and process.parent_process())


def runs_users_script() -> bool:
    script = next(iter(sys.argv), "")
    return os.path.isfile(script) and script.endswith(".py") and is_user_file(script)


def claim_launchers_seed() -> bool:
    """Under `detsdk run`, the first Python process takes the seed, and so does each rank."""
    # A cluster can set RANK for the launcher too, so its rank 0 differs only in LOCAL_RANK.
    rank = ",".join(os.environ.get(name, "") for name in ("RANK", "LOCAL_RANK"))
    holder, _, holders_rank = os.environ.get(SEEDED_VARIABLE, "").partition(":")
    # A parent that names its own rank after it has started passes that on to its workers.
    is_helper = sys.argv[:1] == ["-c"] or _LOKY_ARGUMENT in sys.argv
    if holder not in ("", str(os.getpid())) and (holders_rank == rank or is_helper):
        return False
    os.environ[SEEDED_VARIABLE] = f"{os.getpid()}:{rank}"
    return True
