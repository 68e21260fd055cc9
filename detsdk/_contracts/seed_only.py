"""The support of a global generator whose state shows only in what it draws."""

from __future__ import annotations

import functools
from collections.abc import Callable

from detsdk._contracts.controls import SeedControl, Undo, replays
from detsdk._random.managed import SeedOnly


class SeenByDraws(SeedOnly):
    """A generator that can be seeded and drawn from, and neither read nor restored."""

    def draw(self) -> list[int]:
        """Return a few of its numbers, each of which would do as a seed."""
        raise NotImplementedError

    def replay(self) -> Undo:
        """Return what seeds it from its own stream, which at least repeats no earlier draw."""
        return functools.partial(self.put, self.draw()[0])

    def control(self, seed: int, put: Callable[[int], object] | None = None) -> SeedControl:
        """Return its control, which seeds through `put` if that is given."""
        name, holds = f"{self.name}.seed", functools.partial(replays, self.put, self.draw)
        return SeedControl(name, seed, put=put or self.put, holds=holds, save=None, generator=self)
