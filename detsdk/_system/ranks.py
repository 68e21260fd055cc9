"""Which rank of a distributed job this process is, as its launcher's variables tell."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping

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


def _first(environment: Mapping[str, str], *names: str) -> int | None:
    values = (environment.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def variables(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """A child in which these differ is a new rank."""
    return {name: environment[name] for name in _NAMING if name in environment}


def label(environment: Mapping[str, str] = os.environ) -> str:
    """Empty for the first rank, which draws what a lone process does. Scripts set these late."""
    # Each task asks, and os.environ takes a microsecond for every name that it lacks.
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
    return _first(environment, *_LOCAL_SIZES) or 1


def has_peers() -> bool:
    return (_first(os.environ, *_SIZES) or 1) > 1 or bool(label())
