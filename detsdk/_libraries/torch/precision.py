"""The type in which a model computes. Under autocast, neither its weights nor its loss show it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

_COARSEST_FIRST = ("bfloat16", "float16", "float32", "float64")
_MOST_NODES = 2000


def precision_of(losses: Iterable[Any]) -> str | None:
    """The coarsest type in the graph behind these tensors, as far as this release tells."""
    nodes = [each.grad_fn for each in losses if each.grad_fn is not None]
    seen, types = set(nodes), set[str]()
    for node in nodes:
        types.update(str(each.dtype) for each in getattr(node, "_input_metadata", ()))
        if len(nodes) < _MOST_NODES:
            earlier = {each for each, _ in node.next_functions if each is not None} - seen
            seen |= earlier
            nodes += earlier
    return next((each for each in _COARSEST_FIRST if f"torch.{each}" in types), None)
