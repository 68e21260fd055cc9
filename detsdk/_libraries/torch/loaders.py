"""DataLoader's workers. torch seeds `random`, NumPy and itself in them, and nothing else."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from detsdk._libraries.torch.copied_generators import CopiedGenerators, patch_seeding
from detsdk._python.modules import loaded
from detsdk._python.objects import instances_of
from detsdk._python.patches import Change, Patch
from detsdk._python.wrappers import after
from detsdk._random import lock_state, managed, scopes, unseeded
from detsdk._random.keys import Key
from detsdk._system import ranks

_SEEDED_BY_TORCH = ("python", "numpy", "torch")
_HOOK = "_worker_init_fn"
persistent: weakref.WeakSet[Any] = weakref.WeakSet()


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


class _Interceptor:
    """The iterator's `_worker_init_fn`, set between drawing its seed and starting its workers."""

    def __init__(self, kind: type) -> None:
        self._kind = kind
        setattr(kind, _HOOK, self)

    def __set__(self, iterator: Any, users: Any) -> None:
        if _HOOK not in vars(iterator):  # a DataPipe's is set twice
            # By the loader's seed, so that a run resumed with torch's own state gets the same.
            if key := scopes.next_key(f"loader {iterator._base_seed}", scopes.Caller("", "")):
                users = iterator._detsdk_init = _WorkerInit(iterator, users, Key.of(str(key)))
            if iterator._persistent_workers:
                persistent.add(iterator)
        vars(iterator)[_HOOK] = users

    def in_place(self) -> bool:
        return vars(self._kind).get(_HOOK) is self

    def undo(self) -> None:
        delattr(self._kind, _HOOK)


@after
def _reporting(iterator: Any) -> None:
    if init := vars(iterator).get("_detsdk_init"):
        init.copies.report_problems()


def has_unsaved_generator() -> bool:
    kind = loaded("torch.utils.data").DataLoader
    known = {id(entry.generator) for entry in lock_state.registered.values()}
    held = [vars(loader).get("generator") for loader in instances_of(kind)]
    known |= {id(None), id(loaded("torch").default_generator)}
    return any(id(each) not in known and not unseeded.is_tracked(each) for each in held)


def patch_workers() -> Iterator[Change]:
    kind = loaded("torch.utils.data.dataloader")._MultiProcessingDataLoaderIter
    used = {name for base in kind.__mro__[:-1] for name in base.__init__.__code__.co_names}
    needed = _HOOK, "_base_seed", "_num_workers", "_persistent_workers", "_dataset", "_collate_fn"
    if missing := [name for name in needed if name not in used]:
        raise AttributeError(f"the loader's iterator no longer has {', '.join(missing)}")
    yield _Interceptor(kind)
    yield Patch(kind, "_next_data", _reporting)
    yield from patch_seeding()
