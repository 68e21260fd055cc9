"""DataLoader's workers. torch seeds `random`, NumPy and itself in them, and nothing else."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from detsdk._libraries.torch.copied_generators import CopiedGenerators, patch_seeding
from detsdk._libraries.torch.loading import hooks
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch
from detsdk._python.wrappers import after
from detsdk._random import lock_state, managed, scopes
from detsdk._random.keys import Key
from detsdk._system import ranks

_SEEDED_BY_TORCH = ("python", "numpy", "torch")
_HOOK = "_worker_init_fn"


class _WorkerInit:
    """Takes the place of the program's `worker_init_fn`, and calls it."""

    def __init__(self, iterator: Any, users: Callable[[int], object] | None, key: Key) -> None:
        self._users, self._key = users, key
        self._rank = ranks.label()
        self.copies = CopiedGenerators(iterator, key, has_init=users is not None)

    def __call__(self, worker: int) -> None:
        self.copies.separate(worker, functools.partial(self._initialize, worker))

    def _initialize(self, worker: int) -> None:
        key = Key(self._key.series, worker)
        scopes.begin(scopes.ProcessScope(str(key), key))
        own = [
            lock_state.generators[name]
            for name in _SEEDED_BY_TORCH
            if name in lock_state.generators
        ]
        managed.reseed(key, managed.others([*own, *managed.user_seeded()]))
        if self._rank:  # not by the lock's key: a seed that the loader was given still decides
            managed.reseed(Key.of("loader", loaded("torch").initial_seed(), self._rank), own)
        if self._users is not None:
            self._users(worker)


def _initializing(iterator: Any, users: Any) -> Any:
    """Choose the iterator's `_worker_init_fn`, after it has drawn its seed and before it forks."""
    if _HOOK in vars(iterator):  # a DataPipe's is set twice
        return users
    # By the loader's seed, so that a run resumed with torch's own state gets the same.
    if key := scopes.next_key(f"loader {iterator._base_seed}", scopes.Caller("", "")):
        users = iterator._detsdk_init = _WorkerInit(iterator, users, Key.of(str(key)))
    return hooks.recording(iterator, users)


@after
def _reporting(iterator: Any) -> None:
    if init := vars(iterator).get("_detsdk_init"):
        init.copies.report_problems()


def patch_workers() -> Iterator[Change]:
    kind = loaded("torch.utils.data.dataloader")._MultiProcessingDataLoaderIter
    used = {name for base in kind.__mro__[:-1] for name in base.__init__.__code__.co_names}
    needed = _HOOK, "_base_seed", "_num_workers", "_persistent_workers", "_dataset", "_collate_fn"
    if missing := [name for name in needed if name not in used]:
        raise AttributeError(f"the loader's iterator no longer has {', '.join(missing)}")
    yield hooks.OnAssignment(kind, _HOOK, _initializing)
    yield Patch(kind, "_next_data", _reporting)
    yield from patch_seeding()
    yield from hooks.patch_passes()
