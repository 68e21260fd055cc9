"""Libraries that bring their own support, through the entry-point group `detsdk.libraries`."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts.adapter import Adapter
from detsdk._contracts.controls import Control, SeedControl, Undo, replays
from detsdk._random.keys import Key
from detsdk._random.managed import ManagedGenerator

GROUP = "detsdk.libraries"


def discover() -> dict[str, str]:
    """Each module's target. importlib.metadata would take longer than all the rest of lock()."""
    found: dict[str, str] = {}
    for path in _entry_point_files():
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                text = file.read()
        except OSError:  # most distributions have none
            continue
        for module, target in parse(text) if GROUP in text else ():
            found.setdefault(module, target)
    return found


def _entry_point_files() -> Iterator[str]:
    for folder in sys.path:
        try:
            names = sorted(os.listdir(folder or "."))
        except (OSError, TypeError, ValueError):  # a zip file, or not there
            continue
        for name in names:
            if name.endswith((".dist-info", ".egg-info")):
                yield os.path.join(folder, name, "entry_points.txt")


def parse(text: str) -> Iterator[tuple[str, str]]:
    section = ""
    for line in map(str.strip, text.splitlines()):
        if line.startswith("["):
            section = line.strip("[]").strip()
        elif section == GROUP and "=" in line and not line.startswith(("#", ";")):
            module, _, target = line.partition("=")
            yield module.strip(), target.partition("[")[0].strip()


class _Generator(ManagedGenerator):
    def __init__(self, name: str, target: str) -> None:
        super().__init__(name)
        self._target = target

    @functools.cached_property
    def loaded(self) -> Any:
        module, _, path = self._target.partition(":")
        attributes = filter(None, path.strip().split("."))
        return functools.reduce(getattr, attributes, import_module(module.strip()))

    def reseed(self, key: Key) -> None:
        self.loaded.seed(key.short(self.name))

    def get_state(self) -> Any:
        import copy

        return copy.deepcopy(self.loaded.getstate())

    def set_state(self, state: Any) -> None:
        import copy

        self.loaded.setstate(copy.deepcopy(state))


class Plugin(Adapter):
    def __init__(self, name: str, target: str) -> None:
        self._generator = self.stream = _Generator(name, target)
        self._target = target

    def controls(self, settings: Settings) -> list[Control]:
        generator = self._generator
        return [
            SeedControl(
                f"{generator.name}.seed",
                f"`{self._target}`",
                settings.seed,
                put=self._put,
                holds=functools.partial(replays, self._put, generator.position),
                save=self.save_random,
                stream=generator,
            )
        ]

    def _put(self, seed: int) -> None:
        self._generator.loaded.seed(seed)

    def save_random(self) -> Undo:
        return functools.partial(self._generator.set_state, self._generator.get_state())
