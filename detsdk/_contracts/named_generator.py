"""The support that a library gets from naming one `generator`, with no code of its own."""

from __future__ import annotations

import copy
import functools
import pkgutil
from typing import Any

from detsdk._contracts import MANIFEST, BrokenLibraryError, Library
from detsdk._contracts.controls import Control, SeedControl, Undo, replays
from detsdk._contracts.generators import Generators
from detsdk._random.keys import Key
from detsdk._random.managed import ManagedGenerator


class _Generator(ManagedGenerator):
    def __init__(self, name: str, target: str) -> None:
        super().__init__(name)
        self._target = target

    @property
    def _generator(self) -> Any:
        found = pkgutil.resolve_name("".join(self._target.split()))
        if not hasattr(found, "seed"):
            fault = f"{self._target} has no seed(), and was installed without a {MANIFEST}"
            raise BrokenLibraryError(fault, code="broken-library")
        return found

    def put(self, seed: int) -> None:
        self._generator.seed(seed)

    def reseed(self, key: Key) -> None:
        self.put(key.seed32(self.name))

    def get_state(self) -> Any:
        return copy.deepcopy(self._generator.getstate())

    def set_state(self, state: Any) -> None:
        self._generator.setstate(copy.deepcopy(state))


class NamedGenerator(Generators):
    """An object or a module with `seed(int)`, `getstate()` and `setstate(state)`."""

    global_generator: _Generator

    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self.global_generator = _Generator(library.name, library.generator)

    def save_random(self) -> Undo:
        return functools.partial(self.global_generator.set_state, self.global_generator.get_state())

    def seed_control(self, seed: int) -> Control:
        generator = self.global_generator
        return SeedControl(
            f"{generator.name}.seed",
            seed,
            put=generator.put,
            holds=functools.partial(replays, generator.put, generator.position),
            save=self.save_random,
            generator=generator,
        )
