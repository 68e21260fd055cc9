"""Restoring a snapshot that another rank has taken, as in a job whose first rank alone saves.

That rank cannot see where the others' generators stand, and they part easily: by a seed for each
rank, by inputs of other shapes under dropout, or by an evaluation that one rank runs alone.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from detsdk._libraries import loaded_libraries
from detsdk._system import ranks

_NAME = "other ranks"


def _group_rank() -> int | None:
    """Return the rank that a library has given this process, which no variable need name."""
    groups = (each.ranks.join_ranks(None) for each in loaded_libraries() if each.has("ranks"))
    return next((each.rank for each in groups if each is not None), None)


def save(ignored: Collection[str]) -> dict[str, Any]:
    """Return a snapshot's keys that tell which ranks it serves."""
    rank = _group_rank()
    return {
        **({} if rank is None else {"group_rank": rank}),
        **({"ranks_in_step": True} if _NAME in ignored else {}),
    }


def doubts(saved: Mapping[str, Any]) -> Iterator[str]:
    """Yield a warning unless a snapshot is known to hold this rank's generators."""
    here: str | int | None
    there, here = saved["rank"], ranks.label()
    if there == here and "group_rank" in saved:
        there, here = saved["group_rank"], _group_rank()
    if there != here and here is not None and not saved.get("ranks_in_step"):
        yield (
            f"The snapshot is that of rank {there or 0}, and lacks the generators of rank "
            f"{here or 0}, so this run may differ from an unbroken one. Have each rank save and "
            "restore its own. If all ranks have the same seed and make the same draws, say so with "
            f"snapshot(ignore=[{_NAME!r}])."
        )
