"""Digests of results: unlike a trace's, they leave nothing out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from detsdk._contracts.arrays import Array, Arrays
from detsdk._libraries import loaded_libraries
from detsdk._values.digest import xxh128


def of_weights(weights: Sequence[object]) -> str:
    """One digest of all these arrays."""
    readers = [each.arrays for each in loaded_libraries() if each.arrays.digests_steps_by_memory]
    return xxh128(repr([_of_array(each, readers) for each in weights]))


def _of_array(value: object, readers: Sequence[Arrays]) -> object:
    memory = next(filter(None, (each.memory_of(value) for each in readers)), None)
    return memory[:3] if memory else list(of_value(value))


def of_value(value: object) -> Iterator[tuple[str, str]]:
    """Each part's place, and a text that stands for it. Nothing if it holds no result."""
    from detsdk._values.compare import text_of
    from detsdk._values.flatten import count_results, flatten

    leaves = flatten(value)
    for place, leaf in leaves.items() if count_results(leaves) else ():
        if isinstance(leaf, Array):
            shown = f"{leaf.data.item()!r} " if leaf.data.size == 1 and not leaf.decode else ""
            text = f"{shown}{leaf.dtype} {list(leaf.data.shape)} {xxh128(leaf)}"
        elif len(text := f"{text_of(leaf)} {leaf.kind.rpartition('.')[2]}") > 80:
            text = f"{text[:40]}... {xxh128(text)}"
        yield place.removeprefix("output"), text
