"""Flattened results as the entries and the values of a reference."""

from __future__ import annotations

import base64
import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from detsdk._contracts.arrays import Array
from detsdk._values import digest
from detsdk._values.arrays import Tolerance, compare_values, summary_of
from detsdk._values.compare import excerpts, text_of
from detsdk._values.difference import Difference
from detsdk._values.flatten import Leaf, Leaves

_STORED_BY_DEFAULT = 4_000_000  # bytes
_LONGEST_TEXT = 200

Entries = dict[str, dict[str, Any]]


def _entry(leaf: Leaf) -> dict[str, Any]:
    if isinstance(leaf, Array):
        shape = list(leaf.data.shape)
        return dict(type=leaf.dtype, shape=shape, sha256=digest.sha256(leaf), **summary_of(leaf))
    # A class's module changes with how the program is started, and between releases.
    kind, text = leaf.kind.rpartition(".")[2], text_of(leaf)
    return {"type": kind, "text": text[:_LONGEST_TEXT], "sha256": digest.sha256(text)}


def entries_of(leaves: Leaves) -> Entries:
    """Each leaf's type, digest and summary, as a reference stores them."""
    return {place: _entry(leaf) for place, leaf in leaves.items()}


def digest_of(entries: Entries) -> str:
    """One digest of all the entries, without their summaries."""
    essence = [[place, e["type"], e.get("shape"), e["sha256"]] for place, e in entries.items()]
    return digest.sha256(json.dumps(essence))


def values_of(leaves: Leaves, store_values: bool | None) -> dict[str, str]:
    """The arrays' bytes in base 64, if `store_values` or, where that is None, if they are few."""
    arrays = {place: leaf for place, leaf in leaves.items() if isinstance(leaf, Array)}
    if store_values is None:
        store_values = sum(each.data.nbytes for each in arrays.values()) <= _STORED_BY_DEFAULT
    stored = arrays.items() if store_values else ()
    return {place: base64.b64encode(digest.bytes_of(array)).decode() for place, array in stored}


def differences(stored: Mapping[str, Any], now: Entries) -> Iterator[Difference]:
    """The differences that digests alone can show."""
    for place in {**stored, **now}:
        a, b = stored.get(place), now.get(place)
        if a is None or b is None or ("shape" in a) != ("shape" in b):
            yield Difference(place, "different", "structure", _outline(a), _outline(b))
        elif a["type"] != b["type"]:
            yield Difference(
                place, "different", "dtype" if "shape" in a else "structure", a["type"], b["type"]
            )
        elif a.get("shape") != b.get("shape"):
            yield Difference(
                place, "different", "shape", str(tuple(a["shape"])), str(tuple(b["shape"]))
            )
        elif a["sha256"] != b["sha256"]:
            shown = excerpts(a["text"], b["text"]) if "text" in a else (_summary(a), _summary(b))
            yield Difference(place, "different", "values", *shown)


def sized(
    rough: Difference, values: Mapping[str, str], now: Leaves, tolerance: Tolerance
) -> Difference:
    """The difference measured element by element, if the values were stored."""
    leaf = now.get(rough.output)
    if rough.what != "values" or rough.output not in values or not isinstance(leaf, Array):
        return rough
    data = np.frombuffer(base64.b64decode(values[rough.output]), leaf.data.dtype.newbyteorder("<"))
    stored = dataclasses.replace(leaf, data=data.reshape(leaf.data.shape))
    return compare_values(rough.output, stored, leaf, tolerance) or rough


def _outline(entry: Mapping[str, Any] | None) -> str:
    return f"{entry['type']} {entry.get('shape', entry.get('text'))}" if entry else "nothing"


def _summary(entry: Mapping[str, Any]) -> str:
    figures = [f"{name} {entry[name]:.9g}" for name in ("min", "mean", "max") if name in entry]
    return ", ".join([*figures, f"SHA-256 {entry['sha256'][:12]}"])
