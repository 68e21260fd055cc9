"""Telling children apart. One without a key must not take the seed, as its siblings would too."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

from detsdk._libraries import all_libraries
from detsdk._python.modules import is_user_file
from detsdk._system.environ import SEEDED_VARIABLE
from detsdk.errors import Message

NOT_SEEDED = Message(
    "This process is not seeded: `detsdk run` gave the seed to the Python that started it. "
    "To give it that seed too, make `import detsdk.auto` its first line.",
    code="process-not-seeded",
)


_heir = 0


def note_heir() -> None:
    global _heir
    _heir = os.getpid()


def is_heir() -> bool:
    """Whether this process was locked by its parent."""
    return _heir == os.getpid()


def process_modules() -> list[Any]:
    names = (library.process_module for library in all_libraries())
    return [sys.modules[name] for name in names if name in sys.modules]


def is_reimporting_main() -> bool:
    """Whether this is a spawned child running the top of its parent's script."""
    return any(getattr(each.current_process(), "_inheriting", False) for each in process_modules())


def is_fork_server() -> bool:
    """Newer Pythons import the main module once in the server, and fork every child from that."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "_serve_one":
        if frame.f_globals.get("__name__") == "multiprocessing.forkserver":
            return True
        frame = frame.f_back
    return False


def is_worker() -> bool:
    """Whether multiprocessing, or a pool built on it, has started this process."""
    return is_reimporting_main() or any(each.parent_process() for each in process_modules())


def is_tracker() -> bool:
    """Whether this is loky's helper that cleans up. It imports NumPy, and computes nothing."""
    return any("resource_tracker import main" in each for each in getattr(sys, "orig_argv", ()))


def runs_users_script() -> bool:
    script = next(iter(sys.argv), "")
    return os.path.isfile(script) and script.endswith(".py") and is_user_file(script)


def claim_launchers_seed() -> bool:
    """Under `detsdk run`, the first Python process takes the seed, and so does each rank."""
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
