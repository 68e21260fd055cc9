"""Taking nodes out of a graph: halves from its end and from its start, then one at a time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

from detsdk._contracts.scripts import Graph, Node
from detsdk._verify.calls.shrinking.runner import NoResultError
from detsdk._verify.calls.shrinking.search import Search

_LONGEST_SETTING = 10


def is_setting(array: Any) -> bool:
    """Whether an array is likely to hold a shape, pads or axes, and not data."""
    return array.dtype.kind in "iu" and array.ndim < 2 and array.size <= _LONGEST_SETTING


def keep_wrong_output(search: Search) -> None:
    """Leave only what the worst output needs."""

    def only_it(graph: Graph) -> Graph:
        return replace(graph, outputs=graph.outputs[search.fault.output :][:1]).pruned()

    best = search.best
    if len(best.graph.outputs) > 1:
        reference = best.reference and only_it(best.reference)
        search.accepts(replace(best, graph=only_it(best.graph), reference=reference))


def drop_halves(search: Search) -> None:
    """Find the first node after which something is wrong, and the last from which it still is."""
    whole = search.best.graph
    _bisect(len(whole.nodes), lambda count: search.accepts_graph(_first_nodes(whole, count)))
    keep_wrong_output(search)
    head, size = search.best.graph, len(search.best.graph.nodes)
    _bisect(size, lambda count: _accepts_without(search, head, range(size - count)))


def drop_single_nodes(search: Search) -> bool:
    """Go on until no node can be left out. Says whether any was."""
    before = search.best
    while any(_removals(search, search.best.graph)):
        keep_wrong_output(search)
    return search.best is not before


def _bisect(most: int, fails_with: Callable[[int], bool]) -> None:
    least = 0
    while most - least > 1:
        middle = (least + most) // 2
        least, most = (least, middle) if fails_with(middle) else (middle, most)


def _first_nodes(graph: Graph, count: int) -> Graph:
    """These nodes, with all that later ones read as outputs, so that no branch hides the fault."""
    read = {*graph.outputs, *(name for node in graph.nodes[count:] for name in node.inputs)}
    makers = (node for node in graph.nodes[:count] if node.inputs)
    outputs = [name for node in makers for name in node.outputs if name and name in read]
    return replace(graph, outputs=tuple(outputs))


def _removals(search: Search, graph: Graph) -> Iterator[bool]:
    for place, node in enumerate(graph.nodes[:-1]):
        yield _accepts_without(search, graph, [place])
        yield search.accepts_graph(replace(graph, outputs=tuple(filter(None, node.outputs))))
    for node in graph.nodes[:-1]:
        for name in dict.fromkeys(filter(None, node.inputs)):
            if name not in graph.weights and set(node.outputs).isdisjoint(graph.outputs):
                yield search.accepts_graph(_bypassed(graph, node, name))


def _bypassed(graph: Graph, node: Node, source: str) -> Graph:
    """The graph in which the readers of a node read one of its inputs."""
    nodes = (
        replace(each, inputs=tuple(source if k and k in node.outputs else k for k in each.inputs))
        for each in graph.nodes
        if each is not node
    )
    return replace(graph, nodes=tuple(nodes))


def _accepts_without(search: Search, graph: Graph, places: Collection[int]) -> bool:
    """Try the graph with the values of these nodes given, and not computed."""
    kept = [node for at, node in enumerate(graph.nodes) if at not in places or not node.inputs]
    made = {name for node in kept for name in node.outputs}
    if not made.issuperset(graph.outputs):
        return False
    rest = replace(graph, nodes=tuple(kept)).pruned()
    read = dict.fromkeys(name for node in rest.nodes for name in node.inputs)
    missing = [name for name in read if name and name not in made and name not in graph.arrays]
    if not missing:
        return False
    try:
        values = search.values(graph, missing)
    except NoResultError:
        return False
    varying = set(graph.inputs)
    for node in graph.nodes:
        varying.update(() if varying.isdisjoint(node.inputs) else filter(None, node.outputs))
    inputs = {name: x for name, x in values.items() if name in varying and not is_setting(x)}
    weights = {name: x for name, x in values.items() if name not in inputs}
    inputs, weights = {**rest.inputs, **inputs}, {**rest.weights, **weights}
    return search.accepts_graph(replace(rest, inputs=inputs, weights=weights, types=graph.types))
