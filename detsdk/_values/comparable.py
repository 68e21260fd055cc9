"""Lining up two results that were computed in different ways."""

from __future__ import annotations

import numpy as np

from detsdk._contracts.arrays import Array
from detsdk._values.arrays import numbers_of
from detsdk._values.flatten import Leaf, Leaves, Plain


def as_comparable(trusted: Leaves, own: Leaves) -> tuple[Leaves, Leaves]:
    """The results without their containers, and `trusted` in the dtypes of `own`.

    A compiler turns a list into a tuple, and another runtime names its outputs otherwise, so
    results are paired in order unless their places are the same.
    """
    ours, theirs = results_in(own), results_in(trusted)
    if ours.keys() != theirs.keys() and len(ours) == len(theirs):
        theirs = dict(zip(ours, theirs.values()))
    for place in ours.keys() & theirs.keys():
        theirs[place], ours[place] = _alike(theirs[place], ours[place])
    return theirs, ours


def results_in(leaves: Leaves) -> Leaves:
    """The leaves that hold something, unlike None and containers."""
    return {p: leaf for p, leaf in leaves.items() if isinstance(leaf, Array) or leaf.is_result}


def _as_array(leaf: Leaf) -> Leaf:
    if isinstance(leaf, Plain) and isinstance(leaf.value, int) and abs(leaf.value) < 2**63:
        return Array("int64", np.array(leaf.value))
    return leaf


def _family(array: Array) -> str:
    """NumPy's letter for its kind of number, with one for all integers and one for all floats."""
    kind: str = array.data.dtype.kind
    return "f" if array.decode else kind.replace("u", "i")


def _alike(trusted: Leaf, own: Leaf) -> tuple[Leaf, Leaf]:
    if type(trusted) is not type(own):  # a graph returns a number as a tensor
        trusted, own = _as_array(trusted), _as_array(own)
    if not (isinstance(trusted, Array) and isinstance(own, Array)) or trusted.dtype == own.dtype:
        return trusted, own
    if _family(trusted) != _family(own) or _family(own) not in "ifc":
        return trusted, own
    if _family(own) == "i":
        return Array("int64", trusted.data.astype("i8")), Array("int64", own.data.astype("i8"))
    exact = np.asarray(numbers_of(trusted, trusted.data))
    if own.decode:  # NumPy has no such type, so both go to float32 and keep its name
        own = Array(own.dtype, np.asarray(numbers_of(own, own.data)).astype("float32"))
    with np.errstate(over="ignore"):
        return Array(own.dtype, exact.astype(own.data.dtype)), own
