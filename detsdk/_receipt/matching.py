"""Pairing the tensors of one part in two runs, whatever their names and their order."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

from detsdk._receipt.packing import TAG_BASE, Unpacked
from detsdk._receipt.records import VALUE

#: A place in a list is no name, nor is the number of a weight that belongs to no model.
_INDEX = re.compile(r"\[\d+\]|(?<=^parameter )\d+")


class Tensors(NamedTuple):
    """One run's part."""

    names: Sequence[str]
    unpacked: Unpacked


class Match(NamedTuple):
    """How the tensors of two parts go together."""

    is_same: bool
    #: The positions of tags that agree. As long as these do, the verdict stands.
    pairs: Sequence[tuple[int, int]]
    #: Each run's names of the tensors that have no partner.
    left: tuple[Sequence[str], Sequence[str]]
    #: Whether the verdict rests on the whole digests too.
    is_by_digest: bool = False


class _Pairing:
    """Pairs tensors with equal tags, by ever weaker likenesses."""

    def __init__(self, ours: Tensors, theirs: Tensors) -> None:
        self.names = ours.names, theirs.names
        self.width = min(ours.unpacked.width, theirs.unpacked.width)
        self.tags = [[tag[: self.width] for tag in each.unpacked.tags] for each in (ours, theirs)]
        self.pairs: dict[int, int] = {}

    def free(self, side: int) -> list[int]:
        taken = set(self.pairs.values() if side else self.pairs)
        return [each for each in range(len(self.names[side])) if each not in taken]

    def pair_by(self, likeness: Callable[[str, int], Hashable]) -> dict[int, int]:
        """Add the pairs with an equal likeness of name and position, and return them."""
        waiting: dict[Hashable, list[int]] = {}
        for j in reversed(self.free(1)):
            waiting.setdefault((likeness(self.names[1][j], j), self.tags[1][j]), []).append(j)
        keys = ((i, (likeness(self.names[0][i], i), self.tags[0][i])) for i in self.free(0))
        found = {i: waiting[key].pop() for i, key in keys if waiting.get(key)}
        self.pairs.update(found)
        return found

    def pair_loosely(self, likeness: Callable[[str, int], Hashable]) -> None:
        """The same, unless short tags would give as many pairs by chance."""
        counts = len(self.free(0)), len(self.free(1))
        found = self.pair_by(likeness)
        if len(found) < min(*counts, 3 * counts[0] * counts[1] / TAG_BASE**self.width):
            self.pairs = {i: j for i, j in self.pairs.items() if i not in found}

    def left(self) -> tuple[list[str], list[str]]:
        return [self.names[0][i] for i in self.free(0)], [self.names[1][j] for j in self.free(1)]


def match(part: str, ours: Tensors, theirs: Tensors, idle: Collection[str] = ()) -> Match:
    """Compare one part of two records. `idle` names generators that do not count."""
    pairing = _Pairing(ours, theirs)
    pairing.pair_by(lambda name, _: name)
    if part == "random":
        return _of_generators(pairing, ours, theirs, idle)

    def stem(name: str, _: int = 0) -> str:
        return name if part == VALUE else _INDEX.sub("[]", name)

    pairing.pair_loosely(stem)
    stems = [Counter(map(stem, each.names)) for each in (ours, theirs)]
    shared = stems[0].keys() & stems[1].keys()
    if ours.unpacked.digest == theirs.unpacked.digest:
        named = [
            [each for each in pairing.free(side) if stem(pairing.names[side][each]) in shared]
            for side in (0, 1)
        ]
        tags = [sorted(pairing.tags[side][each] for each in named[side]) for side in (0, 1)]
        if named[0] and tags[0] == tags[1]:  # they have swapped their values
            names = [ours.names[i] for i in named[0]], [theirs.names[j] for j in named[1]]
            return Match(False, (), names)
        return Match(True, sorted(pairing.pairs.items()), ((), ()), is_by_digest=True)
    if stems[0] - stems[1] and stems[1] - stems[0]:  # some were renamed
        pairing.pair_by(lambda _, position: position)
        pairing.pair_loosely(lambda *_: None)
    left = pairing.left()
    is_same = bool(left[0]) != bool(left[1]) and not _is_longer_list(part, left, ours, theirs)
    return Match(is_same, sorted(pairing.pairs.items()), left)


def _is_longer_list(part: str, left: Sequence[Sequence[str]], *sides: Tensors) -> bool:
    """Whether the tensors that only one run has lengthen a list. An optimizer's state may grow."""
    lists = {_INDEX.sub("[]", name) for name in sides[0 if left[1] else 1].names}
    return part != "buffers" and any(_INDEX.sub("[]", name) in lists for name in left[0] or left[1])


def _of_generators(
    pairing: _Pairing, ours: Tensors, theirs: Tensors, idle: Collection[str]
) -> Match:
    """A generator is known by its name, and one that only one run has does not count."""
    counted = set(ours.names).intersection(theirs.names).difference(idle)
    differing = [name for name in pairing.left()[1] if name in counted]
    is_by_digest = len(counted) == len(ours.names) == len(theirs.names)
    is_same = not differing and (ours.unpacked.digest == theirs.unpacked.digest or not is_by_digest)
    pairs = [(i, j) for i, j in sorted(pairing.pairs.items()) if ours.names[i] in counted]
    return Match(is_same, pairs, (differing, differing), is_by_digest)
