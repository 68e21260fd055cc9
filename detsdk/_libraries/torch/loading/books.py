"""The loaders of one lock, and what the last restore() has left for them."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

from detsdk._libraries.torch.loading.passes import Entry, Pass, Track, work_done
from detsdk._libraries.torch.loading.streams import States, Streams
from detsdk._random import lock_state, scopes


class Book:
    """The loaders of one lock."""

    def __init__(self) -> None:
        self.tracks: list[Track] = []
        #: By the id of their loader. A program may have one for each of thousands of clients.
        self._by_id = weakref.WeakValueDictionary[int, Track]()
        self.has_lost_one = False
        #: The entries of the last restore() that no loader has asked for yet.
        self.waiting: list[Entry] = []
        self.restores = 0
        #: The streams as it left them, until a loader is used, and the work done by then.
        self.restored: States | None = None
        self.work_at_restore = self.work_at_start = work_done()
        self.on_training: Callable[[Pass], None] = lambda _: None
        #: By id, each loader's own generator, where it first stood, and its count of passes.
        self.origins: dict[int, tuple[Any, str, int]] = {}
        #: By id, the datasets and generators that existed at the last restore().
        self.old: set[int] = set()
        #: Whether a trainer takes the batches, which may hold one that it has not trained on.
        self.has_trainer = False
        #: Whether a search has found no iterator that lacks a pass, and none has been made since.
        self.follows_all = False
        self._workers: dict[str, int] = {}

    def track(self, loader: Any) -> Track:
        if (known := self._by_id.get(id(loader))) and known.loader() is loader:
            return known
        if self.has_lost_one:
            self.has_lost_one = False
            self._drop_gone()
        new = self._by_id[id(loader)] = Track(loader, self)
        self.tracks.append(new)
        return new

    def _drop_gone(self) -> None:
        """Keep a few, since one may belong to a loop that the program has just left."""
        gone = {each.name: each for each in self.tracks if each.loader() is None and each.passes}
        kept = list(gone.values())[-8:]
        self.tracks = [each for each in self.tracks if each.loader() is not None or each in kept]

    def twins(self, name: str) -> list[Track]:
        return [each for each in self.tracks if each.name == name and each.loader() is not None]

    def note_origins(self, own: Streams) -> None:
        for name, (generator, handle) in own.kept.items():
            _, first, count = self.origins.pop(id(generator), (None, "", 0))
            if handle.is_user_seeded() and (not name.startswith("dataset") or len(own.kept) <= 16):
                self.origins[id(generator)] = generator, first or handle.position(), count + 1
        for address in list(self.origins)[:-256]:
            del self.origins[address]

    def origins_of(self, own: Streams) -> dict[str, tuple[str, int]]:
        found = {name: self.origins.get(id(each)) for name, (each, _) in own.kept.items()}
        return {name: origin[1:] for name, origin in found.items() if origin}

    def note_workers(self, track: Track, count: int) -> None:
        if self._workers.get(track.name) != count and len(self._workers) < 32:
            self._workers[track.name] = count
        counts = list(self._workers.values())
        lock_state.note_fact("workers", "num_workers", counts if len({*counts}) > 1 else counts[0])


def last_use(track: Track) -> int:
    return max((each.used for each in track.passes), default=0)


_books: weakref.WeakKeyDictionary[scopes.ProcessScope, Book] = weakref.WeakKeyDictionary()


def note_unfollowed() -> None:
    """Note that an iterator is made of which no book knows."""
    for each in list(_books.values()):
        each.follows_all = False


def book() -> Book | None:
    """Return the active lock's. Blocks that overlap have none, since they swap generators."""
    if (process := scopes.root()) is None or scopes.current_block() is not None:
        return None
    with contextlib.suppress(KeyError):
        return _books[process]
    return _books.setdefault(process, Book())
