"""Marking a run's caches, and carrying those that hold no result to the next run."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from detsdk._libraries.python import downloads
from detsdk._workspace.cache_rules import CacheFile, CacheRules
from detsdk._workspace.changes import Change

_INSTALLED = ("/site-packages/", "/dist-packages/", "/lib/python3")


def _parents(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


class Caches:
    """The caches of a workspace's runs, with the files that wait for the next run."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._rules, self._records = CacheRules({}), folder
        self._downloads: set[str] = set()
        #: The paths of the files that wait in the folder, each under its position in this list.
        self._held: list[str] = []
        self._ever_held: set[str] = set()

    def begin(self, environment: Mapping[str, str], records: Path) -> None:
        self._rules, self._records = CacheRules(environment), str(records)

    def marked(self, changes: list[Change]) -> list[Change]:
        """Return the same changes, with `is_cache` set."""
        self._downloads.update(downloads.noted(self._records))
        caches = {each.path for each in changes if self._is_cache(each)}
        holders = {parent for path in caches for parent in _parents(path)}
        others = [
            each.path for each in changes if each.path not in caches and each.path not in holders
        ]
        caches = (caches | holders) - {parent for path in others for parent in _parents(path)}
        return [dataclasses.replace(each, is_cache=each.path in caches) for each in changes]

    def _is_cache(self, change: Change) -> bool:
        if change.kind in ("file", "link"):
            return self._classify(change) is not None
        if change.kind == "deleted":  # a file that a library has replaced or evicted
            return self._rules.classify(change.path, is_link=True) is not None
        return self._rules.is_cache_folder(change.path)

    def _classify(self, change: Change) -> CacheFile | None:
        if cached := self._rules.classify(change.path, is_link=change.kind == "link"):
            return cached
        home = next(
            (each for each in self._rules.homes if change.path.startswith(each + os.sep)), None
        )
        if home and downloads.stamp(change.path, os.lstat(str(change.stored))) in self._downloads:
            return CacheFile(home, True)
        return None

    def lasting(self, changes: list[Change]) -> list[Change]:
        """Return the changes that later runs can have without seeing what else this run did."""
        results = {each.path for each in changes if not each.is_cache}
        made = {each.path for each in changes if each.kind == "folder"}
        kept, home = [], os.path.join(os.getcwd(), "")
        for change in (each for each in changes if each.is_cache and each.stored):
            cached = self._classify(change)
            if not cached or not cached.is_shareable:
                continue
            new = [parent for parent in _parents(change.path) if parent in made]
            if new and (os.path.lexists(new[-1]) or not self._may_make(new[-1], cached)):
                continue
            source = cached.source
            if not source or (source not in results and _is_library(source, home)):
                kept.append(change)
        return kept

    def _may_make(self, folder: str, cached: CacheFile) -> bool:
        """Return whether to make a folder, which the program may expect to make (`cache_dir`)."""
        if cached.source or folder.startswith(cached.root + os.sep):
            return True
        is_usual = folder in self._rules.homes or self._rules.root_of(folder) is not None
        is_inside = any(folder.startswith(each + os.sep) for each in self._rules.homes)
        return is_usual or is_inside or os.path.basename(folder) in (".triton", ".nv")

    def would_grow(self, lasting: list[Change]) -> bool:
        return any(each.path not in self._ever_held for each in lasting)

    def take(self, lasting: list[Change]) -> None:
        os.makedirs(self._folder, exist_ok=True)
        for each in lasting:
            if os.lstat(str(each.stored)).st_dev == os.stat(self._folder).st_dev:  # not /dev/shm
                os.rename(str(each.stored), f"{self._folder}/{len(self._held)}")
                self._held.append(each.path)
        self._ever_held.update(self._held)

    def lend(self, prepare: Callable[[str], str]) -> None:
        """Move the files into a new stage. `prepare` makes a folder there and says where."""
        held, self._held = self._held, []
        for number, path in enumerate(held):
            parent, name = os.path.split(path)
            os.rename(f"{self._folder}/{number}", os.path.join(prepare(parent), name))


def _is_library(source: str, home: str) -> bool:
    """Return whether a module is a library's. The project's own are compiled in each run."""
    is_installed = any(each in source for each in _INSTALLED)
    return (is_installed or not source.startswith(home)) and os.path.isfile(source)
