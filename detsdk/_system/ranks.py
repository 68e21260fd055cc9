"""Which part of a job this process is: a rank, as its launcher's variables tell, or a worker."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

_GLOBAL = (
    *("RANK", "HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"),
    *("MV2_COMM_WORLD_RANK", "DMLC_WORKER_ID", "NODE_RANK", "SLURM_PROCID"),
)
_LOCAL_SIZES = (
    *("LOCAL_WORLD_SIZE", "HOROVOD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    *("MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE"),
)
_SIZES = ("WORLD_SIZE", "HOROVOD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_NAMING = (*_GLOBAL, "LOCAL_RANK", "TF_CONFIG")
_STORED_AS = frozenset(map(os.fsencode, _NAMING) if os.supports_bytes_environ else _NAMING)
_FORKED_WITHOUT_EXEC = 0x40  # a flag of Linux's
_IMPORTED_IN = os.getpid()
#: `multiprocessing.process` and its counterparts. The registry adds them from the manifests.
PROCESS_MODULES: list[str] = []


def _first(environment: Mapping[str, str], *names: str) -> int | None:
    values = (environment.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def variables(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the variables that name a rank."""
    return {name: environment[name] for name in _NAMING if name in environment}


def is_new_rank(parents: Mapping[str, str], environment: Mapping[str, str] = os.environ) -> bool:
    """Return whether a child is a rank of its own, given its parent's `variables()`."""
    return variables(environment) not in ({}, parents)


def label(environment: Mapping[str, str] = os.environ) -> str:
    """Return the rank's name: empty for the first, which draws what a lone process does.

    It is read anew each time, since scripts set these variables late.
    """
    # Each task asks, and asking os.environ for every name takes longer than the rest of its key.
    stored = getattr(environment, "_data", None) if environment is os.environ else None
    if type(stored) is dict and stored.keys().isdisjoint(_STORED_AS):
        return ""
    if (task := _tensorflow_task(environment)) is not None:
        return task
    rank, local = _first(environment, *_GLOBAL) or 0, _first(environment, "LOCAL_RANK")
    # Lightning starts a node's ranks with the node's RANK, and they differ only in LOCAL_RANK.
    if local and local_size(environment) == 1:
        return f"{rank}.{local}"
    return str(rank or "")


def _tensorflow_task(environment: Mapping[str, str]) -> str | None:
    if "TF_CONFIG" not in environment:
        return None
    try:
        config = json.loads(environment["TF_CONFIG"])
        role, index = config["task"]["type"], int(config["task"]["index"])
        first_role = "chief" if "chief" in config["cluster"] else "worker"
    except (ValueError, LookupError, TypeError):  # no task in it; TensorFlow reports a bad one
        return None
    return "" if (role, index) == (first_role, 0) else f"{role} {index}"


def local_size(environment: Mapping[str, str] = os.environ) -> int:
    """Return the number of ranks on this machine."""
    return _first(environment, *_LOCAL_SIZES) or 1


def world_size() -> int:
    """Return the number of ranks, as the launcher gives it."""
    return _first(os.environ, *_SIZES) or 1


def has_peers() -> bool:
    """Return whether the job has other ranks."""
    return world_size() > 1 or bool(label())


def process_modules() -> list[Any]:
    """Return those of `PROCESS_MODULES` that are loaded, and not still being imported."""
    modules = map(sys.modules.get, PROCESS_MODULES)
    return [each for each in modules if hasattr(each, "parent_process")]


def is_reimporting_main() -> bool:
    """Whether this is a spawned child running the top of its parent's script."""
    return any(getattr(each.current_process(), "_inheriting", False) for each in process_modules())


def is_fork_server() -> bool:
    """Return whether this is the server that imports the main module once, and forks children."""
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


def is_forked() -> bool:
    """Return whether this process is a fork, even if detsdk was imported after that."""
    if sys.platform == "linux":
        try:
            with open("/proc/self/stat", "rb") as file:
                return bool(int(file.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
        except OSError:  # a sandbox without /proc
            pass
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "spawn_worker":
        frame = frame.f_back
    is_gunicorns = frame is not None and frame.f_globals.get("__name__") == "gunicorn.arbiter"
    return is_gunicorns or os.getpid() != _IMPORTED_IN
