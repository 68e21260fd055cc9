"""The capability `scripts`: a library's work as a graph, and as source that needs no detsdk."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from detsdk._contracts import Capability
from detsdk._contracts.layers import LayerCall

#: The name of the way in which the user runs a model.
AS_IT_IS = "as it is"
#: The names of the ways that the check `threads` compares.
THREAD_COUNTS = {"1 thread": 1, "2 threads": 2, "3 threads": 3}
#: The form of a function that no library can take apart.
PICKLED = "pickled"
#: A line for the body of a way in float64.
WIDENED = (
    'arrays = {name: x.astype("f8") if x.dtype.kind == "f" else x for name, x in arrays.items()}\n'
)


@dataclass(frozen=True)
class Node:
    """One operation, which reads and makes values by their names."""

    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: What its graph's `write` needs.
    detail: Any = None
    #: Those of its settings that may have to follow the length of an axis.
    numbers: tuple[int, ...] = ()
    #: What the model calls it.
    name: str = ""
    #: Whether `detail` may hold weights or data, which shrinking cannot replace.
    holds_values: bool = False


@dataclass(frozen=True)
class Source:
    """A graph in a script."""

    #: Defines the model under the name that `write` was given.
    code: str
    imports: tuple[str, ...] = ()
    #: By name. The code finds them in the folder `HERE`.
    files: Mapping[str, bytes] = field(default_factory=dict)
    #: Whether the weights are in those files. Otherwise the model takes them like inputs.
    has_weights: bool = False


@dataclass(frozen=True)
class Graph:
    """A computation: nodes in the order of running, and NumPy arrays."""

    #: "onnx", `PICKLED`, or the library whose calls the nodes are.
    form: str
    nodes: tuple[Node, ...]
    inputs: Mapping[str, Any]
    weights: Mapping[str, Any]
    outputs: tuple[str, ...]
    #: Takes the graph, in which every name is a Python name by then, and a name for the model.
    write: Callable[[Graph, str], Source]
    #: The narrow types of the values that are held as float32, since NumPy lacks some.
    types: Mapping[str, str] = field(default_factory=dict)
    #: Whether the inputs' first axis must be left open.
    takes_any_batch: bool = False
    #: The way that defines what it should give, if its form has one. It is slow.
    standard: Way | None = None

    @property
    def arrays(self) -> dict[str, Any]:
        return {**self.inputs, **self.weights}

    def renamed(self, rename: Callable[[str], str]) -> Graph:
        def all_of(names: Iterable[str]) -> tuple[str, ...]:
            return tuple(name and rename(name) for name in names)

        return replace(
            self,
            inputs=dict(zip(all_of(self.inputs), self.inputs.values())),
            weights=dict(zip(all_of(self.weights), self.weights.values())),
            nodes=tuple(
                replace(each, inputs=all_of(each.inputs), outputs=all_of(each.outputs))
                for each in self.nodes
            ),
            outputs=all_of(self.outputs),
            types=dict(zip(all_of(self.types), self.types.values())),
        )

    def pruned(self) -> Graph:
        """The graph without what its outputs do not depend on."""
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(filter(None, node.inputs))
                nodes.append(node)
        held = needed.union(*(node.outputs for node in nodes))
        return replace(
            self,
            nodes=tuple(reversed(nodes)),
            inputs={name: each for name, each in self.inputs.items() if name in needed},
            weights={name: each for name, each in self.weights.items() if name in needed},
            types={name: each for name, each in self.types.items() if name in held},
        )


@dataclass(frozen=True)
class Way:
    """One way of running a graph."""

    #: What a check calls this side of a comparison.
    name: str
    #: The same for a reader of the script.
    title: str
    #: A function's body, which has `model` and the dict `arrays`, and returns a list of arrays.
    body: str
    imports: tuple[str, ...] = ()
    #: The environment variables that must be set before the library is imported.
    variables: Mapping[str, str] = field(default_factory=dict)
    #: Whether it does without the library's fast paths, so that it can show a fault in them.
    is_plain: bool = False


class Scripts(Capability):
    """How `shrink` takes a library's work apart, and runs it in a script."""

    def graphs_of(self, call: Callable[[], Any], objects: Sequence[Any]) -> Iterable[Graph]:
        """What the library computes in `call()`. `CheckSkippedError` says why it cannot tell."""
        return ()

    def graphs_of_nodes(self, calls: Sequence[LayerCall]) -> Iterable[Graph]:
        """The graph of these calls alone, each of which has a `GraphNode` of the library's."""
        return ()

    def ways(self, form: str, objects: Sequence[Any]) -> Iterable[Way]:
        """The ways to run a graph of this form. Several of one name are tried in their order."""
        return ()

    def conversion(self, value: Any) -> Source | None:
        """For one of the library's arrays: an expression that makes its like of the array `{}`."""
        return None


def comment(text: str) -> str:
    """A line of Python in which any text stays a comment."""
    return "# " + text.encode("unicode_escape").decode("ascii")
