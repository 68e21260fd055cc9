"""Which statements can have given a name its value, as far as a program's text tells."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from detsdk._blame.versions.shapes import Statement, Version

_OWNERS = {"self", "cls"}


def names_in(texts: Iterable[str]) -> set[str]:
    """The names of variables and attributes in these expressions."""
    return {name for text in texts for name in re.findall(r"[^\W\d]\w*", text)} - _OWNERS


def distances_from(names: set[str], version: Version) -> dict[Statement, int]:
    """The statements that make these names are at 0, those that make their inputs at 1."""
    makers = defaultdict(list)
    for statement, made in _products(version):
        for name in made:
            makers[name].append(statement)
    found: dict[Statement, int] = {}
    distance = 0
    while layer := [e for name in names for e in makers.pop(name, ()) if e not in found]:
        found.update(dict.fromkeys(layer, distance))
        names, distance = names_in(name for e in layer for name in e.names), distance + 1
    return found


def _products(version: Version) -> Iterator[tuple[Statement, set[str]]]:
    """Each statement with what it assigns or changes, and the functions and classes around it."""
    scopes: list[tuple[tuple[str, int], str]] = []
    for each in version.statements:
        line = version.sources[each.place.file][each.place.line - 1]
        text = line.lstrip()
        file, depth = each.place.file, len(line) - len(text)
        scopes = [scope for scope in scopes if scope[0][0] == file and scope[0][1] < depth]
        if defined := re.match(r"(?:async +)?(?:def|class) +(\w+)", text):
            scopes.append(((file, depth), defined[1]))
        changed = each.targets or re.findall(r"^[\w.]+(?=[(\[ ])", text)
        yield each, names_in([*changed, *(name for _, name in scopes)])
