"""Resuming from another rank's entry, as in a job whose first rank alone saves.

Each rank's workers have streams and samples of their own, so that rank's states must not be used.
New workers get this rank's seeds, and reading the batches again leads them to the saved place.
"""

from __future__ import annotations

from detsdk._libraries.torch.loading.passes import Entry
from detsdk._libraries.torch.loading.streams import Streams
from detsdk._random import lock_state
from detsdk._system import ranks
from detsdk.errors import Message

_PERSISTENT = Message(
    "The snapshot is that of rank {}, and lacks what this rank's persistent workers had drawn for "
    "{}, so this run differs from an unbroken one. Have each rank save and restore its own, or use "
    "lock(worker_invariant=True) in both runs.",
    code="state-not-restored",
)
_SEEDED_BY_RANK = Message(
    "The snapshot is that of rank {}, where a generator of the loader of {} had another seed, so "
    "this run differs from an unbroken one. Have each rank save and restore its own.",
    code="state-not-restored",
)


def check_seeds(entry: Entry, own: Streams, origins: dict[str, tuple[str, int]]) -> None:
    """Say so if a loader's generator has not begun where that of the saving rank did."""
    if entry["rank"] == ranks.label():
        return
    for name in entry["origins"].keys() & own.kept.keys():
        first = origins[name][0] if name in origins else own.kept[name][1].position()
        if first != entry["origins"][name][0]:
            lock_state.report_problem(_SEEDED_BY_RANK.format(entry["rank"] or 0, entry["dataset"]))


def fit(entry: Entry, *, is_iterable: bool) -> None:
    """Take out of an entry all that holds only for the rank that saved it."""
    if (rank := entry["rank"]) == ranks.label():
        return
    passes, entry["rank"] = entry["passes"], ranks.label()
    states = list(entry["idle"])
    for worker in (worker for each in passes for worker in each["workers"]):
        states += filter(None, [worker["begin"], *worker["at"].values()])
    has_drawn = any(state["has_drawn"] for state in states)
    for state in states:
        state.update(streams={}, dataset=None, iterator=None)
    for each in passes:
        each["iterator_state"] = None
        for worker in each["workers"] if has_drawn else ():
            worker["at"] = {}
    if is_iterable:
        entry["dataset_state"] = None
    is_in_first_pass = bool(passes) and all(
        e["is_first"] and not e["has_ended"] and e["taken"] != entry["length"] for e in passes
    )
    if entry["creation"] and has_drawn and not is_in_first_pass:
        lock_state.report_problem(_PERSISTENT.format(rank or 0, entry["dataset"]))
