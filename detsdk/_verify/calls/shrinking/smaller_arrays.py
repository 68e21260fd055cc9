"""Making the inputs and the weights short, and their values simple."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detsdk._verify.calls.shrinking.fewer_nodes import is_setting
from detsdk._verify.calls.shrinking.runner import NoResultError
from detsdk._verify.calls.shrinking.script import Comparison, noise, ramp
from detsdk._verify.calls.shrinking.search import Search, magnitude

#: An array's name, and one of its axes.
Axis = tuple[str, int]
_MOST_GROUPS, _MOST_REFUSALS = 16, 4
_EXACT = 24  # up to this length, every shorter one is tried


def _free_arrays(comparison: Comparison) -> dict[str, Any]:
    """What may change. Changing what only one of two models has would make a new fault."""
    return {
        name: x
        for name, x in comparison.arrays.items()
        if x.dtype.kind in "fiub"
        and (name in comparison.inputs or not is_setting(x))
        and all(name in each.arrays for each in comparison.graphs)
    }


def _made_up(array: Any) -> list[Any]:
    """Arrays that say nothing of this one but its order of magnitude, the simplest first."""
    if array.dtype.kind != "f":
        return [np.zeros_like(array), np.ones_like(array), ramp(array)]
    order = 10.0 ** math.floor(math.log10(magnitude(array) or 1) + 1e-3)
    fills = (np.full_like(array, each) for each in (1, -1, 0, 2, order, -order))
    return [*fills, ramp(array), noise(array)]


def _simpler(array: Any) -> Iterator[Any]:
    yield from _made_up(array)
    if array.dtype.kind == "f" and np.isfinite(array).all():
        whole = np.round(array) + array.dtype.type(0)  # without -0.0
        yield np.sign(array)
        yield np.where(array == array.max(), whole, np.sort(whole, axis=None)[array.size // 2])
        yield from (whole, np.round(array, 1), np.round(array, 2))


def has_own_values(comparison: Comparison) -> bool:
    """Whether some of the user's values are left, if only rounded ones."""

    def is_own(name: str, x: Any) -> bool:
        if not x.size or (name not in comparison.inputs and is_setting(x)):
            return False
        return x.dtype.kind not in "fiub" or not any(np.array_equal(x, e) for e in _made_up(x))

    in_nodes = any(node.holds_values for graph in comparison.graphs for node in graph.nodes)
    return in_nodes or any(itertools.starmap(is_own, comparison.arrays.items()))


def simplify_values(search: Search) -> bool:
    """Give each array the simplest values that keep the fault. Says whether any changed."""
    before = search.best
    for name, array in _free_arrays(before).items():
        with np.errstate(all="ignore"):
            options = [np.asarray(each) for each in _simpler(array)] if array.size else []
        for simple in itertools.takewhile(lambda x: not np.array_equal(x, array), options):  # noqa: B023
            if search.accepts(search.best.with_arrays({name: simple})):
                break
    return search.best is not before


def shorten_axes(search: Search, *, only_to_one: bool = False) -> bool:
    """Cut each axis, with those that must keep its length. Says whether any was cut."""
    before, unfit = search.best, set[tuple[Sequence[Axis], bool]]()

    def shortened(axes: Sequence[Axis], follows: bool) -> bool:
        start = search.best
        try:
            while (axes, follows) not in unfit and _shortened(search, axes, follows, only_to_one):
                pass
        except NoResultError:
            unfit.update([(axes, follows)] if search.best is start else [])
        return search.best is not start

    choices = [False] if before.reference else [False, True]
    while any(shortened(tuple(e), each) for e in _groups(search.best) for each in choices):
        pass
    return search.best is not before


def _groups(comparison: Comparison) -> Iterator[Sequence[Axis]]:
    """Axes that may belong together, the longest first. No library says which do."""
    arrays = _free_arrays(comparison).items()
    lengths = {(name, axis): n for name, x in arrays for axis, n in enumerate(x.shape) if n > 1}
    groups = {n: [axis for axis in lengths if lengths[axis] == n] for n in lengths.values()}
    groups = dict(sorted(groups.items(), reverse=True))
    for length, equal in groups.items():
        yield equal
        if multiples := [axis for axis, n in lengths.items() if n % length == 0 and n > length]:
            yield [*equal, *multiples]  # as the channels of a grouped convolution
    if comparison.reference:  # one of two models could misread arrays that no longer fit
        rows = [axis for axis in lengths if axis[0] in comparison.inputs and not axis[1]]
        yield from filter(None, ([axis for axis in e if axis in rows] for e in groups.values()))
        return
    # A bias that is cut without its weight's outputs may pass unnoticed, and be read past its end.
    weights = {name: x.ndim for name, x in arrays if name not in comparison.inputs}
    biases = {(name, 0) for name, rank in weights.items() if rank == 1}
    outputs = {(name, axis) for name, n in weights.items() if n > 1 for axis in (0, int(n == 2))}
    for equal in groups.values():
        some = (each for n in range(1, len(equal)) for each in itertools.combinations(equal, n))
        apart = (each for each in some if biases.isdisjoint(each) or outputs.intersection(each))
        yield from itertools.islice(apart, max(_MOST_GROUPS, len(equal)))


def _shortened(search: Search, axes: Sequence[Axis], follows: bool, only_to_one: bool) -> bool:
    """Make one cut. Raises `NoResultError` if these axes cannot change without others."""
    best = search.best
    length = best.arrays[axes[0][0]].shape[axes[0][1]]
    lengths = [1, 2, length // 2, length - max(1, length // 8), 3, 4]
    lengths += range(5, length) if length <= _EXACT else [length * 3 // 4]
    lengths = [1] if only_to_one else list(dict.fromkeys(lengths))
    refusals = 0
    for tried, new in enumerate((each for each in lengths if 0 < each < length), 1):
        try:
            starts = dict.fromkeys([0, length - new, (length - new) // 2])
            if any(search.tries(_cut(best, axes, length, at, new, follows)) for at in starts):
                return True
        except NoResultError:  # the shapes do not fit, wherever the cut is
            refusals += 1
            if refusals == tried == _MOST_REFUSALS:
                raise
    return False


def _cut(
    comparison: Comparison, axes: Sequence[Axis], length: int, start: int, new: int, follows: bool
) -> Comparison:
    """Keep `new` parts in `length` of each axis. With `follows`, settings of that number change."""
    arrays, numbers = comparison.arrays, {}
    for name, axis in axes:
        step = (old := arrays[name].shape[axis]) // length
        arrays[name] = np.take(arrays[name], range(start * step, (start + new) * step), axis)
        numbers[old] = new * step
    if not follows:
        return comparison.with_arrays(arrays)
    graph = comparison.graph
    for name, x in graph.weights.items():
        if is_setting(x):
            changed = [numbers.get(n, n) for n in x.reshape(-1).tolist()]
            arrays[name] = np.array(changed, x.dtype).reshape(x.shape)
    nodes = (replace(e, numbers=tuple(numbers.get(n, n) for n in e.numbers)) for e in graph.nodes)
    return replace(comparison, graph=replace(graph, nodes=tuple(nodes))).with_arrays(arrays)
