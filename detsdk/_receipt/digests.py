"""Digests of results: unlike a trace's, they leave nothing out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xxhash import xxh3_64_intdigest

from detsdk._contracts.arrays import Array, Arrays
from detsdk._contracts.steps import Digests
from detsdk._libraries import loaded_libraries
from detsdk._python.walker import Children, Form, Node, children, traverse
from detsdk._random import lock_state
from detsdk._receipt.tables import is_name, is_table
from detsdk._values.digest import bytes_of, xxh128

_DEEPEST = 100


def of_arrays(
    value: object, name: str = "", *, only_arrays: bool = False, most_fields: int | None = None
) -> Digests:
    """The digest of each array in a value, and unless `only_arrays` of each number and text.

    With `most_fields`, a table counts as one value. See `tables.is_table`.
    """
    readers = [each.arrays for each in loaded_libraries() if each.has("arrays")]
    found: list[tuple[str, Any, Arrays | None]] = []

    def visit(item: Any, place: str, depth: int) -> list[Node]:
        if reader := next((each for each in readers if each.is_array(item)), None):
            found.append((place, item, reader))
        elif depth < _DEEPEST and (inside := _worth_entering(item, most_fields)):
            steps = (f".{k}" if is_name(k) else f"[{n}]" for n, k in enumerate(inside.keys))
            return [(each, place + step, depth + 1) for step, each in zip(steps, inside.values)]
        elif not only_arrays or _has_contents(item, readers):
            found.append((place, item, None))
        return []

    traverse([(value, name, 0)], visit)
    return _digested(found)


def _worth_entering(value: Any, most_fields: int | None) -> Children | None:
    """A container's parts, unless it is a set, a table or a list of numbers or texts."""
    is_plain = type(value) in (list, tuple) and value
    if (
        is_plain
        and isinstance(value[0], (int, float, str, bytes))
        and len({*map(type, value)}) == 1
    ):
        return None
    inside = children(value, runs_code=True)
    if not inside or inside.form is Form.SET:
        return None
    return None if most_fields is not None and is_table(value, inside, most_fields) else inside


def _has_contents(value: Any, readers: Sequence[Arrays]) -> bool:
    """Whether it is like an array, as a sparse one is, and not a flag or some other object."""
    return isinstance(value, list) or any(each.unpack(value) is not None for each in readers)


def _digested(found: Sequence[tuple[str, Any, Arrays | None]]) -> Digests:
    """Each library digests its arrays in one go, so that a GPU is waited for once."""
    values: dict[int, int] = {}
    is_on_device = False
    for reader in filter(None, dict.fromkeys(each for _, _, each in found)):
        own = {number: item for number, (_, item, each) in enumerate(found) if each is reader}
        if (made := reader.digest_arrays(list(own.values()))) is not None:
            values.update(zip(own, made.values))
            is_on_device |= made.is_on_device
    names, digests = [], []
    for number, (place, item, _) in enumerate(found):
        digest = values[number] if number in values else _of_leaves(item, place)
        if digest is not None:
            names.append(place.removeprefix("."))
            digests.append(digest)
    return Digests(tuple(names), digests, is_on_device)


def _of_leaves(value: object, place: str) -> int | None:
    from detsdk._values.flatten import flatten

    root = place.removeprefix(".") or "value"
    by_place = {
        inner.removeprefix(root): xxh3_64_intdigest(
            bytes_of(leaf if isinstance(leaf, Array) else repr(leaf.value))
        )
        for inner, leaf in flatten(value, root).items()
        if isinstance(leaf, Array) or leaf.is_result
    }
    digests = list(by_place.values())
    if isinstance(value, Mapping):  # a table, whose keys count and whose order does not
        return xxh3_64_intdigest(ascii(sorted(by_place.items())).encode())
    if len(digests) > 1:
        return xxh3_64_intdigest(repr(digests).encode())
    return next(iter(digests), None)


def of_generators() -> Digests:
    """The state of each generator that the lock has seeded and can read."""
    states = {name: each.state_digest() for name, each in list(lock_state.generators.items())}
    known = {name: digest for name, digest in sorted(states.items()) if digest is not None}
    return Digests(tuple(known), list(known.values()))


def of_weights(weights: Sequence[object]) -> str:
    """One digest of all these arrays, which is all that traces before format 3 hold of a step."""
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
