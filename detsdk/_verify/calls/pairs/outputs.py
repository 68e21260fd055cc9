"""Which output of one model is which of the other's: by name, by order, or by shape."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from detsdk._contracts.arrays import Array
from detsdk._values.arrays import numbers_of
from detsdk._values.comparable import as_comparable, results_in
from detsdk._values.flatten import Leaf, Leaves, Plain
from detsdk._verify.calls.pairs.conversion import layouts
from detsdk.errors import UsageError

#: By a place in the function's output: the place in the reference's.
Partners = dict[str, str]


@dataclass(frozen=True)
class Pairing:
    """Two results, of which both now have the function's places."""

    trusted: Leaves
    own: Leaves
    #: The pairs that no name vouches for, where there was a choice.
    guessed: Sequence[tuple[str, str]] = ()
    only_own: Sequence[str] = ()
    only_trusted: Sequence[str] = ()


def pairing(trusted: Leaves, own: Leaves, *, may_omit: bool, moves_channels: bool) -> Pairing:
    """Pair the outputs. With `may_omit`, those that only one side has are no difference."""
    theirs, ours = _in_order(results_in(trusted)), _in_order(results_in(own))
    if not (theirs and ours) or _lists_differ(trusted, own):
        return Pairing(*as_comparable(trusted, own))
    named = _by_name(ours, theirs)
    rest = {p: leaf for p, leaf in ours.items() if p not in named}
    others = {p: leaf for p, leaf in theirs.items() if p not in named.values()}
    has_names = any(map(_name, (*ours, *theirs)))
    fewer = min(ours, theirs, key=len).values()
    sizes = [each.data.size for each in fewer if isinstance(each, Array)]
    has_arrays = len(sizes) == len(fewer) and any(sizes)  # or agreeing would show too little
    if len(ours) != len(theirs) and not (may_omit and has_arrays):
        return Pairing(*as_comparable(trusted, own))
    by_order = len(rest) == len(others) and not has_names
    guessed = {} if by_order else _by_shape(rest, others, moves_channels)
    # What is left on both sides has the wrong shape, unless names show that it is something else.
    left = [p for p in rest if p not in guessed], [p for p in others if p not in guessed.values()]
    for a, b in zip(*left):
        if not (may_omit and named and _is_chosen_name(a) and _is_chosen_name(b)):
            guessed[a] = b
    partners = {p: q for p in ours if (q := named.get(p) or guessed.get(p))}
    paired = {p: _laid_out(theirs[q], ours[p], moves_channels) for p, q in partners.items()}
    had_choice = has_names and max(len(ours), len(theirs)) > 1
    return Pairing(
        *as_comparable(paired, {place: ours[place] for place in partners}),
        [(p, q) for p, q in guessed.items() if had_choice],
        [place for place in ours if place not in partners],
        [place for place in theirs if place not in partners.values()],
    )


def _words(place: str) -> tuple[str, ...]:
    """A place's keys, which are the same for `.logits` and for `['logits']`."""
    return tuple(re.findall(r"[^\s.\[\]'\"]+", place.removeprefix("output").replace(":0'", "'")))


def _name(place: str) -> tuple[str, ...]:
    words = _words(place)
    return () if all(map(str.isdigit, words)) else words


def _is_chosen_name(place: str) -> bool:
    """Whether a person has named it. Exporters number what has no name."""
    return bool(_name(place)) and not _words(place)[-1][-1].isdigit()


def _in_order(results: Leaves) -> Leaves:
    """The results, by their numbers if they are output_0, output_1 and so on in any order."""
    found = [re.fullmatch(r"output\['output_?(\d+)'\]", place) for place in results]
    if not all(found):
        return results
    numbers = {each[0]: int(each[1]) for each in found if each}
    return {place: results[place] for place in sorted(results, key=numbers.__getitem__)}


def _lists_differ(trusted: Leaves, own: Leaves) -> bool:
    """Whether both return a list in one place, whose length is then a result too."""
    lists = ((leaf, own.get(place)) for place, leaf in trusted.items())
    return any(
        isinstance(a, Plain) and isinstance(b, Plain) and a.kind == b.kind == "list" and a != b
        for a, b in lists
    )


def _by_name(ours: Leaves, theirs: Leaves) -> Partners:
    places = defaultdict(list)
    for place in theirs:
        places[_name(place)].append(place)
    same = {place: place for place in ours if place in theirs and _name(place)}
    alike = ((place, places[_name(place)]) for place in ours if _name(place))
    found = {each[0]: place for place, each in alike if len(each) == 1 and each[0] not in same}
    return {**{place: other for other, place in found.items() if place not in same}, **same}


def _outline(leaf: Leaf, moves_channels: bool) -> object:
    """What two outputs must share to be the same one."""
    if isinstance(leaf, Plain):
        return ((), False) if isinstance(leaf.value, int) else leaf.kind
    shape = leaf.data.shape
    is_float = bool(leaf.decode) or leaf.data.dtype.kind in "fc"
    return (tuple(sorted(shape)) if moves_channels else shape), is_float


def _by_shape(ours: Leaves, theirs: Leaves, moves_channels: bool) -> Partners:
    """Outputs of one shape are paired in order, so one side's last ones may be left over."""
    groups: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, results in enumerate((ours, theirs)):
        for place, leaf in results.items():
            groups[_outline(leaf, moves_channels)][side].append(place)
    partners: Partners = {}
    for mine, others in groups.values():
        pairs = list(zip(mine, others))
        for a, b in pairs:
            rivals = [(p, b) for p in mine[len(pairs) :]] + [(a, q) for q in others[len(pairs) :]]
            gap = _gap(theirs[b], ours[a])
            for p, q in rivals:
                if _gap(theirs[q], ours[p]) < gap / 2:
                    raise UsageError(
                        f"The models return different numbers of outputs of one shape. By order, "
                        f"{a} goes with the reference's {b}, but {p} is nearer to its {q}. Give "
                        "the outputs the same names, or wrap a model to return only those to "
                        "compare.",
                        code="ambiguous-outputs",
                    )
        partners.update(pairs)
    return partners


def _gap(first: Leaf, second: Leaf) -> float:
    if not (isinstance(first, Array) and isinstance(second, Array)):
        return 0.0 if first == second else math.inf
    kinds = {each.data.dtype.kind for each in (first, second) if not each.decode}
    if first.data.shape != second.data.shape or not kinds <= set("fciub"):
        return math.inf
    with np.errstate(all="ignore"):
        gaps = np.abs(numbers_of(first, first.data) - numbers_of(second, second.data))
        return float(np.nan_to_num(gaps, posinf=0).sum())


def _laid_out(trusted: Leaf, own: Leaf, moves_channels: bool) -> Leaf:
    """The reference's output, with its channels where the function has them."""
    if not (moves_channels and isinstance(trusted, Array)):
        return trusted
    moved = (replace(trusted, data=trusted.data.transpose(e)) for e in layouts(trusted.data.ndim))
    return min([trusted, *moved], key=lambda each: _gap(each, own))
