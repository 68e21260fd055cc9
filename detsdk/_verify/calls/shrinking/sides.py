"""One model of a comparison, or one layer of it, and the graphs that stand for it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detsdk._contracts import Library
from detsdk._contracts.layers import GraphNode, LayerCall
from detsdk._contracts.model import CheckSkippedError, Function
from detsdk._contracts.scripts import Graph, Way
from detsdk._libraries import by_name
from detsdk._python import trees
from detsdk._python.object_graph import reachable
from detsdk._values.batching import Arguments
from detsdk._values.flatten import flatten
from detsdk._verify.calls import libraries_used
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.calls.pairs.conversion import Fitted
from detsdk._verify.calls.shrinking.pickled import pickled, plain_arrays
from detsdk.errors import describe

#: A graph, and the libraries that may run it.
Form = tuple[Graph, Sequence[Library]]


@dataclass(frozen=True, eq=False)
class Side:
    """A call that can be made again."""

    call: CallUnderTest
    fn: Function
    libraries: Sequence[Library]
    objects: Sequence[Any]
    #: What it gave, as NumPy arrays.
    outputs: Sequence[Any]
    #: Collects why a graph could not be had.
    obstacles: list[str]
    #: In the place of the user's.
    arguments: Arguments | None = None
    #: Where it stands for some nodes of a model that is a graph.
    nodes: Sequence[LayerCall] = ()

    @functools.cached_property
    def recorded(self) -> list[Form]:
        """What each of its libraries computes."""
        able = [each for each in self.libraries if each.has("scripts")]
        return [
            (e, [one]) for one in able for e in self._made(functools.partial(self._record, one))
        ]

    @functools.cached_property
    def pickled(self) -> list[Form]:
        """The function as it is, unless it is a wrapper of detsdk's."""
        model = self.fn.fn if type(self.fn) is Fitted else self.fn
        is_ours = self.nodes or str(getattr(model, "__module__", "")).startswith("detsdk.")
        graphs = [] if is_ours else self._made(lambda *call: [pickled(*call)])
        makers = [name for each in graphs for name in each.nodes[0].detail]
        libraries = sorted(self.libraries, key=lambda e: (e.always_used, e.name not in makers))
        return [(each, libraries) for each in graphs if each.outputs]

    def on(self, args: Sequence[Any]) -> Side:
        """The same model on other arguments. It gave nothing, if it does not take them."""
        arguments: Arguments = tuple(args), {}
        try:
            outputs = plain_arrays(self.call.attempt(self.fn, lambda _: arguments))
        except CheckSkippedError:
            outputs = []
        return replace(self, arguments=arguments, outputs=outputs)

    def forms(self) -> Iterator[Form]:
        yield from self.recorded
        yield from self.pickled

    def ways(self, graph: Graph, libraries: Sequence[Library], name: str = "") -> list[Way]:
        """The ways of this name, or all, from the first library that has any."""
        offers = (each.scripts.ways(graph.form, self.objects) for each in libraries)
        fitting = ([way for way in ways if name in ("", way.name)] for ways in offers)
        return next(filter(None, fitting), [])

    def _made(self, make: Callable[..., list[Graph]]) -> list[Graph]:
        graphs: list[Graph] = []

        def making(*args: Any, **kwargs: Any) -> None:
            fn = self.fn
            if type(fn) is Fitted:
                args, kwargs = fn.arguments((args, kwargs))
                fn = fn.fn
            graphs.extend(make(fn, args, kwargs))

        try:
            self.call.run(making, lambda given: self.arguments or given)
        except CheckSkippedError as error:
            self.obstacles.append(error.message)
        except Exception as error:  # noqa: BLE001  # the verdict stands without a script
            self.obstacles.append(f"Recording it raises {describe(error)[:300].rstrip('.')}.")
        return graphs

    def _record(
        self, library: Library, fn: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[Graph]:
        if self.nodes:
            return list(library.scripts.graphs_of_nodes(self.nodes))
        given = _arrays(self.call, (args, kwargs))
        graphs = library.scripts.graphs_of(lambda: fn(*args, **kwargs), self.objects)
        return [graph if graph.inputs else _with_inputs(graph, given) for graph in graphs]


def _arrays(call: CallUnderTest, value: Any) -> list[Any]:
    return plain_arrays(flatten(trees.leaves(value, call.arrays.is_array)))


def are_equal(a: Any, b: Any) -> bool:
    """Whether two arrays hold the same values, in whatever type."""
    are_floats = a.dtype.kind == b.dtype.kind == "f"
    return bool(np.array_equal(a, b, equal_nan=are_floats))


def _with_inputs(graph: Graph, given: Sequence[Any]) -> Graph:
    """A recorded graph, in which the weights that are the call's arguments are inputs."""
    inputs = {k: x for k, x in graph.weights.items() if any(are_equal(x, each) for each in given)}
    weights = {name: x for name, x in graph.weights.items() if name not in inputs}
    return replace(graph, inputs=inputs, weights=weights)


def side_of_layers(whole: Side, layers: Sequence[LayerCall]) -> Side | None:
    """The side that makes these calls of layers, each on what the earlier ones gave."""
    if not layers or layers[-1].output is None:
        return None
    first, outputs = layers[0], [np.asarray(layers[-1].output)]
    if isinstance(first.handle, GraphNode):
        return replace(whole, libraries=[by_name()[first.library]], outputs=outputs, nodes=layers)
    if not all(callable(each.handle) for each in layers):
        return None
    objects = reachable([*(each.handle for each in layers), *first.args])
    libraries = list(libraries_used.used_by(objects, ()).values())
    fn = _chained(whole.call, layers) if layers[1:] else first.handle
    arguments = first.args, dict(first.kwargs)
    return Side(whole.call, fn, libraries, objects, outputs, whole.obstacles, arguments)


def _chained(call: CallUnderTest, layers: Sequence[LayerCall]) -> Function:
    def run(*args: Any, **kwargs: Any) -> Any:
        result = layers[0].handle(*args, **kwargs)
        made = trees.leaves((result, args, kwargs), call.arrays.is_array)

        def remade(value: Any) -> Any:
            if not call.arrays.is_array(value):
                return value
            [kept] = _arrays(call, value)
            return next((e for e in made if are_equal(kept, _arrays(call, e)[0])), value)

        for layer in layers[1:]:
            args, kwargs = trees.replaced((layer.args, dict(layer.kwargs)), remade)
            result = layer.handle(*args, **kwargs)
            made = [*trees.leaves(result, call.arrays.is_array), *made]
        return result

    return run


def joined(graph: Graph, other: Graph) -> tuple[Graph, Graph]:
    """Two models with as many outputs, in which equal arrays have one name, and nothing else."""
    count = min(len(graph.outputs), len(other.outputs))
    graph, other = (replace(each, outputs=each.outputs[:count]).pruned() for each in (graph, other))
    names, unmatched = (
        {},
        {k: x for k, x in graph.arrays.items() if x.size > 1 or k in graph.inputs},
    )
    for name, array in other.arrays.items():
        for own, x in unmatched.items():
            # An input that is cast to a narrow type may be given in the wide one.
            is_cast = own in graph.types and own in graph.inputs and x.shape == array.shape
            if x.dtype == array.dtype and (are_equal(x, array) or (is_cast and _near(x, array))):
                names[name] = f"model: {own}"
                del unmatched[own]
                break
    graph = graph.renamed(lambda name: f"model: {name}")
    return graph, other.renamed(lambda name: names.get(name, f"reference: {name}"))


def _near(narrow: Any, wide: Any) -> bool:
    return bool(np.allclose(narrow, wide, rtol=2**-7, atol=1e-7))
