"""Which of two runs' files are the same one, when a time or an id is in their paths."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import Any, Optional

#: A folder's entries by name. A file is None.
Tree = dict[str, Optional["Tree"]]
#: Each takes 0 or 1 for the run, and a name.
Likeness = Callable[[int, str], str]
Order = Callable[[int, str], Any]


def pair_files(
    ours: Iterable[str], theirs: Iterable[str], wording: Likeness, order: Order
) -> dict[str, str]:
    """Each path's counterpart, found folder by folder so that a moved file is not paired.

    `wording` is a name without what can vary in it, and `order` sorts names that are worded alike.
    """
    likenesses: list[Likeness] = [
        lambda _, name: name,
        wording,
        lambda _, name: os.path.splitext(name)[1],
    ]
    return dict(_pairs(_tree(ours), _tree(theirs), likenesses, order))


def _tree(paths: Iterable[str]) -> Tree:
    root: Tree = {}
    for path in paths:
        *folders, name = PurePath(path).parts
        place: Any = root
        for folder in folders:
            place = place.setdefault(folder, {})
        place[name] = None
    return root


def _pairs(
    ours: Tree, theirs: Tree, likenesses: list[Likeness], order: Order
) -> Iterator[tuple[str, str]]:
    for likeness in likenesses:
        counterparts = _grouped(theirs, 1, likeness, order)
        for key, names in _grouped(ours, 0, likeness, order).items():
            if len(names) != len(counterparts.get(key, ())):
                continue
            for name, other in zip(names, counterparts[key]):
                a, b = ours.pop(name), theirs.pop(other)
                if a is not None and b is not None:
                    for inner, inner_other in _pairs(a, b, likenesses, order):
                        yield os.path.join(name, inner), os.path.join(other, inner_other)
                else:
                    yield name, other


def _grouped(
    tree: Tree, side: int, likeness: Likeness, order: Order
) -> dict[tuple[bool, str], list[str]]:
    groups: dict[tuple[bool, str], list[str]] = {}
    for name, entry in tree.items():
        groups.setdefault((entry is None, likeness(side, name)), []).append(name)
    for names in groups.values():
        if len(names) > 1:
            names.sort(key=lambda name: (order(side, name), _numbers(name), name))
    return groups


def _numbers(name: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", name)))
