"""The capability `layers`: watching a model compute, and handing it other values on the way."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from detsdk._contracts import Capability
from detsdk._python.wrappers import around, patched

#: Called with a layer's name and its output.
OnLayer = Callable[[str, Any], None]


@dataclass(frozen=True)
class LayerCall:
    """One call of a layer, a node or an operation, with what it takes to make it again."""

    #: The library's name, as in its manifest.
    library: str
    #: As a report shows it.
    name: str
    #: The library's own object, which must not be changed. For a graph, its `GraphNode`.
    handle: Any
    #: Copies of what it was given, in the library's own types. A node's are in `kwargs`, by name.
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    #: What it gave, as a NumPy array of floats.
    output: Any = None


@dataclass(frozen=True)
class GraphNode:
    """A node of a model that is a graph."""

    #: The user's session or net.
    runner: Any
    #: The model as the user gave it, or None if the library cannot give it back.
    model: Any
    #: The names of the tensors that enter and leave the node, without weights.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: The nodes of `model` between those, in order. Several, if the library has fused them.
    nodes: tuple[Any, ...] = ()


@dataclass(frozen=True)
class WrongLayer:
    """The first place at which two ways of computing a model part, in each of them."""

    #: The calls from the last values that agree to the first that do not. Mostly there is one.
    #: Either is empty if that side's layers cannot be seen.
    tested: tuple[LayerCall, ...]
    trusted: tuple[LayerCall, ...]
    #: As |a - b| / |b|: the error on equal inputs, the inputs' own, and the most that is rounding.
    added: float | None
    handed: float | None
    limit: float | None


class Layers(Capability):
    """How verify() looks inside a library's models."""

    def names(self, objects: Sequence[Any]) -> dict[int, str]:
        """The names of the layers of the models among the objects, by each layer's id()."""
        return {}

    def watching(self, objects: Sequence[Any], on_layer: OnLayer) -> AbstractContextManager[object]:
        """A context that reports each layer's output, an inner layer's before the outer one's."""
        return nullcontext()


def reporting_calls(kind: type, on_layer: OnLayer) -> AbstractContextManager[None]:
    """Return a context that reports outputs, for layers with a `name` and a shared `__call__`."""

    def call(original: Callable[..., Any], layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        output = original(layer, *args, **kwargs)
        on_layer(f"{layer.name} ({type(layer).__name__})", output)
        return output

    return patched(kind, "__call__", around(call))
