"""DataLoader's workers. torch seeds `random`, NumPy and itself in them, and nothing else."""

from __future__ import annotations

import functools
import gc
import random
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from detsdk._core import heritage, ranks, scopes, streams, unseeded
from detsdk._core.modules import loaded
from detsdk._core.patches import Change, Patch
from detsdk._core.reach import reachable
from detsdk._core.seeds import Key
from detsdk._core.streams import Stream
from detsdk._libraries.numpy import generators as numpy_generators
from detsdk._libraries.python import generators as python_generators
from detsdk._libraries.python import registered
from detsdk._libraries.torch import generators

_SEEDED_BY_TORCH = ("python", "numpy", "torch")
_WATCHED_FETCHES = 16
_HOOK = "_worker_init_fn"
_COPIED = (
    "{dataset} holds a generator that was made without a seed ({kind}), and each loader worker "
    "draws from a copy of it, so workers and epochs repeat each other's numbers. Make it in "
    "worker_init_fn or __iter__, or draw from np.random, random or torch."
)

persistent: weakref.WeakSet[Any] = weakref.WeakSet()


def _as_stream(value: Any) -> Stream | None:
    if numpy_generators.is_generator(value):
        is_global = value is numpy_generators.random().mtrand._rand
        return None if is_global else numpy_generators.Instance("", value)
    if unseeded.is_tracked(value):
        kind = python_generators if isinstance(value, random.Random) else generators
        is_known = isinstance(value, (random.Random, loaded("torch").Generator))
        return kind.Instance("", value) if is_known else None
    return None


class _WorkerInit:
    """It is pickled with the dataset, so a spawned worker finds the same generators in both."""

    def __init__(self, iterator: Any, users: Callable[[int], object] | None, key: Key) -> None:
        self._users, self._key = users, key
        self._rank = ranks.label()
        self._held: list[Stream] = []
        self._warnings: list[str] = []
        if iterator._num_workers > 1 or not iterator._persistent_workers:
            for value in reachable([iterator._dataset, iterator._collate_fn]):
                if (stream := _as_stream(value)) is not None and not stream.is_explicit():
                    self._held.append(stream)
                    names = {"dataset": type(iterator._dataset), "kind": type(value)}
                    self._warnings.append(
                        _COPIED.format(**{k: v.__name__ for k, v in names.items()})
                    )
        if (
            self._held
        ):  # only a worker can tell whether one is used, and only the parent should warn
            from multiprocessing.sharedctypes import RawArray

            self._was_drawn_from = RawArray("b", len(self._held))

    def __call__(self, worker: int) -> None:
        key = Key(self._key.series, worker)
        before = [stream.position() for stream in self._held]
        scopes.begin(scopes.Root(str(key), key))
        own = [streams.active[name] for name in _SEEDED_BY_TORCH if name in streams.active]
        streams.reseed(key, streams.others([*own, *streams.explicit()]))
        if self._rank:  # not by the lock's key: a seed that the loader was given still decides
            streams.reseed(Key.of("loader", loaded("torch").initial_seed(), self._rank), own)
        if self._users is not None:
            self._users(worker)
        copies = {n: old for n, old in enumerate(before) if self._held[n].position() == old}
        for number in copies:  # unpickling has marked it, and a seed from now on should show
            self._held[number].set_explicit(False)
        if copies:
            kinds = loaded("torch.utils.data")._DatasetKind
            create = kinds.create_fetcher
            kinds.create_fetcher = lambda *args: self._watched(create(*args), copies)

    def _watched(self, fetcher: Any, copies: dict[int, str]) -> Any:
        fetch, left = fetcher.fetch, iter(range(_WATCHED_FETCHES))

        def watched_fetch(indices: Any) -> Any:
            batch = fetch(indices)
            for number, old in copies.items() if next(left, None) is not None else ():
                stream = self._held[number]
                if stream.position() != old and not stream.is_explicit():
                    self._was_drawn_from[number] = 1
            return batch

        fetcher.fetch = watched_fetch
        return fetcher

    def complain(self) -> None:
        for number, message in enumerate(self._warnings):
            if self._was_drawn_from[number]:
                heritage.complain(message)


class _Interceptor:
    """The iterator sets this attribute between drawing its seed and starting its workers."""

    def __init__(self, kind: type) -> None:
        self._kind = kind
        setattr(kind, _HOOK, self)

    def __set__(self, iterator: Any, users: Any) -> None:
        if _HOOK not in vars(iterator):  # a DataPipe's is set twice
            # By the loader's seed, so that a run resumed with torch's own state gets the same.
            if key := scopes.next_key(f"loader {iterator._base_seed}", scopes.Site("", "")):
                users = iterator._detsdk_init = _WorkerInit(iterator, users, Key.of(str(key)))
            if iterator._persistent_workers:
                persistent.add(iterator)
        vars(iterator)[_HOOK] = users

    def in_place(self) -> bool:
        return vars(self._kind).get(_HOOK) is self

    def undo(self) -> None:
        delattr(self._kind, _HOOK)


def _complaining(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(original)
    def next_data(self: Any) -> Any:
        batch = original(self)
        if init := vars(self).get("_detsdk_init"):
            init.complain()
        return batch

    return next_data


def has_unsaved_generator() -> bool:
    kind = loaded("torch.utils.data").DataLoader
    known = {id(entry.generator) for entry in registered.entries.values()}
    loaders = [each for each in gc.get_objects() if issubclass(type(each), kind)]
    held = [vars(loader).get("generator") for loader in loaders]
    known |= {id(None), id(loaded("torch").default_generator)}
    return any(id(each) not in known and not unseeded.is_tracked(each) for each in held)


def patch_workers() -> Iterator[Change]:
    kind = loaded("torch.utils.data.dataloader")._MultiProcessingDataLoaderIter
    used = {name for base in kind.__mro__[:-1] for name in base.__init__.__code__.co_names}
    needed = _HOOK, "_base_seed", "_num_workers", "_persistent_workers", "_dataset", "_collate_fn"
    if missing := [name for name in needed if name not in used]:
        raise AttributeError(f"the loader's iterator no longer has {', '.join(missing)}")
    yield _Interceptor(kind)
    yield Patch(kind, "_next_data", _complaining)
