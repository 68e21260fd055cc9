"""The capability `ranks`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from detsdk._contracts import Capability


class RankGroup(NamedTuple):
    """The processes of one job, as one of them sees them."""

    rank: int
    #: Every rank calls it with a text of its own, and gets them all, in order.
    gather: Callable[[str], list[str]]


class Ranks(Capability):
    """How a library connects the processes of a distributed job."""

    def join_ranks(self, model: object) -> RankGroup | None:
        """The group of this process, or None unless the library has connected it to others."""
        return None

    def awaiting_broadcast(self) -> Iterable[object]:
        """The buffers that the first rank will overwrite before they are next used."""
        return ()
