"""Which of two runs' files are the same one, when a time or a counter is in their paths."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import Any, Union

#: A folder's entries by name. A file is its digest.
Tree = dict[str, Union["Tree", str]]


def pair_files(ours: Mapping[str, str], theirs: Mapping[str, str]) -> dict[str, str]:
    """Folder by folder, so that a file which moves to another folder is not taken for itself."""
    return dict(_pairs(_tree(ours), _tree(theirs)))


def _tree(written: Mapping[str, str]) -> Tree:
    root: Tree = {}
    for path, digest in written.items():
        *folders, name = PurePath(path).parts
        place: Any = root
        for folder in folders:
            place = place.setdefault(folder, {})
        place[name] = digest
    return root


def _pairs(ours: Tree, theirs: Tree) -> Iterator[tuple[str, str]]:
    for likeness, order in _LIKENESSES:
        counterparts = _grouped(theirs, likeness, order)
        for key, names in _grouped(ours, likeness, order).items():
            if len(names) != len(counterparts.get(key, ())):
                continue
            for name, other in zip(names, counterparts[key]):
                a, b = ours.pop(name), theirs.pop(other)
                if isinstance(a, dict) and isinstance(b, dict):
                    for inner, inner_other in _pairs(a, b):
                        yield os.path.join(name, inner), os.path.join(other, inner_other)
                else:
                    yield name, other


Likeness = Callable[[str, bool], str]
Order = Callable[[str, Union[Tree, str]], Any]


def _grouped(tree: Tree, likeness: Likeness, order: Order) -> dict[tuple[bool, str], list[str]]:
    groups: dict[tuple[bool, str], list[str]] = {}
    for name in sorted(tree, key=lambda name: order(name, tree[name])):
        is_folder = isinstance(tree[name], dict)
        groups.setdefault((is_folder, likeness(name, is_folder)), []).append(name)
    return groups


def _by_numbers(name: str, entry: object) -> list[int]:
    return list(map(int, re.findall(r"\d+", name)))


def _by_contents(name: str, entry: Tree | str) -> list[str]:
    if isinstance(entry, str):
        return [entry]
    return sorted(digest for item in entry.items() for digest in _by_contents(*item))


#: Ever looser: the same name, the same but for its numbers, the same extension.
_LIKENESSES: tuple[tuple[Likeness, Order], ...] = (
    (lambda name, _: name, _by_numbers),
    (lambda name, _: re.sub(r"\d+", "0", name), _by_numbers),
    (lambda name, is_folder: "" if is_folder else os.path.splitext(name)[1], _by_contents),
)
