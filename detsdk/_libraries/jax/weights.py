"""The weights of JAX's models."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from detsdk._contracts.weights import Weights
from detsdk._python.modules import loaded


class JaxWeights(Weights):
    """The weights of JAX's models."""

    def local(self, value: Any) -> Mapping[str, Any] | None:
        # Flax, Equinox and their like register their models as trees.
        jax = loaded("jax")
        if jax.tree_util.all_leaves([value]):
            return None
        leaves = jax.tree_util.tree_leaves_with_path(value)
        return {jax.tree_util.keystr(path).lstrip("."): leaf for path, leaf in leaves}

    def parameters(self, model: Any) -> None:
        """None: a tree is compared like any other container."""

    def state_of(self, objects: Sequence[Any]) -> Iterable[Any]:
        """Nothing: JAX's arrays cannot change."""
        return ()
