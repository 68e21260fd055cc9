"""Comparing two flattened outputs."""

from __future__ import annotations

from collections.abc import Iterator

from detsdk._contracts.arrays import Array
from detsdk._values.arrays import SAME_WAY, Tolerance, compare_values
from detsdk._values.difference import Difference
from detsdk._values.flatten import Leaf, Leaves, Plain

_EXCERPT = 60


def compare(first: Leaves, second: Leaves, tolerance: Tolerance = SAME_WAY) -> Iterator[Difference]:
    """The differences between two outputs, at most one for each place."""
    for place in {**first, **second}:
        a, b = first.get(place), second.get(place)
        if isinstance(a, Array) and isinstance(b, Array):
            if a.dtype != b.dtype:
                yield Difference(place, "different", "dtype", a.dtype, b.dtype)
            elif a.data.shape != b.data.shape:
                yield Difference(place, "different", "shape", str(a.data.shape), str(b.data.shape))
            elif difference := compare_values(place, a, b, tolerance):
                yield difference
        elif isinstance(a, Plain) and isinstance(b, Plain) and a.kind == b.kind and a.is_result:
            if a.value != b.value:
                yield Difference(place, "different", "values", *excerpts(text_of(a), text_of(b)))
        elif type(a) is not type(b) or a != b:
            yield Difference(place, "different", "structure", *excerpts(_outline(a), _outline(b)))


def excerpts(first: str, second: str) -> tuple[str, str]:
    """Both texts, cut to the stretch where they begin to differ."""
    start = 0
    if max(len(first), len(second)) > _EXCERPT:
        unequal = (i for i, (a, b) in enumerate(zip(first, second)) if a != b)
        start = max(0, next(unequal, min(len(first), len(second))) - _EXCERPT // 3)

    def cut(text: str) -> str:
        end = start + _EXCERPT
        return ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")

    return cut(first), cut(second)


def text_of(leaf: Plain) -> str:
    """Its repr, or hex for an integer of more digits than Python will print."""
    is_huge = isinstance(leaf.value, int) and leaf.value.bit_length() > 1000
    return format(leaf.value, "#x") if is_huge else repr(leaf.value)


def _outline(leaf: Leaf | None) -> str:
    if leaf is None:
        return "nothing"
    if isinstance(leaf, Array):
        return f"{leaf.dtype} {leaf.data.shape}"
    return leaf.kind if leaf.value is None else f"{leaf.kind} {text_of(leaf)}"
