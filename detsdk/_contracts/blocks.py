"""The capability `blocks`."""

from __future__ import annotations

from collections.abc import Iterable

from detsdk._contracts import Capability
from detsdk._python.patches import Change


class Blocks(Capability):
    """How a library serves `with lock()` blocks that overlap, in threads or tasks."""

    def route(self) -> Iterable[Change]:
        """Have the global generator give each block the numbers of that block's seed."""
        return ()

    def is_global(self, generator: object) -> bool:
        """Whether a generator object is the global one, which `route` stands behind."""
        return False
