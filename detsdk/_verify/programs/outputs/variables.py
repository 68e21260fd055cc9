"""Comparing the values that two runs end with, variable by variable."""

from __future__ import annotations

import json
import re
from pathlib import Path

from detsdk._observer.events import Variable
from detsdk._verify.programs.outputs.lines import TEXT, Mark, Marks
from detsdk._verify.programs.outputs.texts import END, LinePair, TextDiff, Texts
from detsdk._verify.programs.run_result import Listing, Mode, ResultKey

_WHOLE_NUMBER_OR_STRING = re.compile(r"-?\d+|['\"].*")
_ARRAY_OR_COLLECTION = re.compile(r"(?!generator |['\"]).*digest x")

#: A place in a variable, and the text that stands for what is there.
_Value = tuple[str, str]


def compare_variables(texts: Texts, ours: Path | None, theirs: Path | None) -> TextDiff:
    """How two listings of `Variable`s differ. A run may lack its own."""
    first, second, diff = _values_in(ours), _values_in(theirs), TextDiff()
    for variable in {**first, **second}:
        a, b = first.get(variable, []), second.get(variable, [])
        diff.has_results |= any(_ARRAY_OR_COLLECTION.match(text) for _, text in {*a} & {*b})
        if a != b:
            _compare(texts, variable, a, b, diff)
    return diff


def _values_in(path: Path | None) -> dict[Variable, list[_Value]]:
    """What each variable has held, over all the times that it was reported."""
    found: dict[Variable, list[_Value]] = {}
    for line in path.read_bytes().splitlines() if path else ():
        variable = Variable(**json.loads(line))
        values = found.setdefault(variable._replace(values=()), [])
        values += ((place, text) for place, text in variable.values)
    return found


def _compare(
    texts: Texts, variable: Variable, ours: list[_Value], theirs: list[_Value], diff: TextDiff
) -> None:
    # A place is its value's label, by which a duration is told from a result.
    by_line = {": ".join(each): each for each in (*ours, *theirs)}
    mode: Mode = "unordered" if variable.is_unordered else "ordered"
    listing = Listing(ResultKey("variable"), mode, Path())
    own = texts.compare(lambda: map(": ".join, ours), lambda: map(": ".join, theirs), listing)
    diff.marks.add(own.marks)
    for found, first in own.firsts.items():
        mark = Mark(repr(variable), -1) if found == TEXT else found  # one for each variable
        if found == TEXT:
            diff.marks.add(Marks.at(mark))
        (place, a), (other, b) = (by_line.get(each, ("", END)) for each in first[1:3])
        is_whole = place == other == variable.title and variable.name.isidentifier()
        is_single = is_whole and all(map(_WHOLE_NUMBER_OR_STRING.fullmatch, (a, b)))
        diff.firsts[mark] = LinePair(first.number, a, b, variable.title, place or other, is_single)
