"""The comparisons that may show a failed check's fault, the most telling first."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detsdk._contracts.arrays import Array
from detsdk._contracts.layers import WrongLayer
from detsdk._contracts.model import CheckSkippedError
from detsdk._contracts.scripts import AS_IT_IS, Graph, Way
from detsdk._values.arrays import Tolerance, is_float, tolerance_of
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.calls.shrinking.pickled import plain_arrays
from detsdk._verify.calls.shrinking.script import Comparison
from detsdk._verify.calls.shrinking.sides import Form, Side, joined, side_of_layers
from detsdk._verify.report import RERUN, Check

_MORE_ROWS = 17
_REPEATED = "return [np.{}(ys, axis=0) for ys in zip(*(run(model, arrays) for _ in range(20)))]"
_BY_ROWS = """\
rows = len(arrays["x0"])
batched = [name for name, x in arrays.items() if name[0] == "x" and x.shape[:1] == (rows,)]
"""
_ALONE = """\
each = ({name: arrays[name][n : n + 1] for name in batched} for n in range(rows))
return [np.concatenate(ys) for ys in zip(*(run(model, {**arrays, **row}) for row in each))]"""
_MOVED = """\
moved = {name: np.roll(arrays[name], 1, 0) for name in batched}
return [np.roll(y, -1, 0) for y in run(model, {**arrays, **moved}) if len(y) == rows]"""
_ROW_WAYS = {"batch-size": ("each row alone", _ALONE), "rows": ("rows moved by one", _MOVED)}
#: The checks that can be shrunk.
CHECKS = ("backend", "precision", "threads", *_ROW_WAYS, RERUN)


@dataclass(frozen=True)
class Start:
    """A comparison to try."""

    comparison: Comparison
    #: For two models: what they really gave, the expected first. Another difference is no use.
    real: tuple[Sequence[Any], Sequence[Any]] | None = None


def starts_for(call: CallUnderTest, check: Check, obstacles: list[str]) -> Iterator[Start]:
    """The starts, made as they are needed. `obstacles` gets what has prevented others."""
    outputs = plain_arrays(call.baseline)
    side = Side(call, call.fn, list(call.used.values()), call.objects, outputs, obstacles)
    more = call.options.more_inputs.values() if check.name == "backend" else ()
    if check.name == "backend" and call.reference is not None:
        libraries, outputs = list(call.reference_used.values()), plain_arrays(call.trusted)
        other = Side(call, call.reference, libraries, call.reference_objects, outputs, obstacles)
        pairs = [(side, other), *((side.on(args), other.on(args)) for args in more)]
        yield from _of_pair(pairs, check, _tolerance(call, check, call.reference_tolerance))
        return
    tolerance = _tolerance(call, check, call.tolerance)
    for each in side, *(side.on(args) for args in more):
        yield from map(Start, _of_one_model(each, each.recorded, check, tolerance))
    if (wrong := _wrong_layer(call, check)) and (layer := side_of_layers(side, wrong.tested)):
        yield from map(Start, _of_one_model(layer, layer.forms(), check, tolerance))
    yield from map(Start, _of_one_model(side, side.pickled, check, tolerance))


def _wrong_layer(call: CallUnderTest, check: Check) -> WrongLayer | None:
    try:
        return call.wrong_layers[check.name]() if check.name in call.wrong_layers else None
    except CheckSkippedError:  # the report says why already, and the whole model is tried next
        return None


def _tolerance(call: CallUnderTest, check: Check, tolerance: Tolerance) -> float:
    if check.status == "rounding" or check.name == RERUN:  # every bit counts
        return 0.0
    floats = [each for each in call.baseline.values() if isinstance(each, Array) and is_float(each)]
    floats = floats or [Array("float32", np.zeros(1, "float32"))]
    return max(tolerance_of(each, tolerance) for each in floats)


def _of_one_model(
    side: Side, forms: Iterable[Form], check: Check, tolerance: float
) -> Iterator[Comparison]:
    is_own = check.name in (RERUN, *_ROW_WAYS)
    names = (AS_IT_IS, AS_IT_IS) if is_own or not check.sides else check.sides
    for graph, libraries in forms:
        for expected, actual in itertools.product(*(side.ways(graph, libraries, e) for e in names)):
            comparison = _compared(graph, expected, actual, tolerance)
            if not is_own:
                yield comparison
            elif check.name == RERUN and expected == actual:  # two runs can agree by chance
                least = _around(actual, "the least of 20 runs", _REPEATED.format("min"))
                most = _around(actual, "the most of 20 runs", _REPEATED.format("max"))
                yield replace(comparison, expected=least, actual=most, witness=None)
            elif graph.inputs and expected == actual:
                yield from _by_rows(comparison, *_ROW_WAYS[check.name])


def _compared(graph: Graph, expected: Way, actual: Way, tolerance: float) -> Comparison:
    cannot_record = expected.name == "float64" or expected == graph.standard
    recorder = actual if cannot_record else expected
    witness = None if cannot_record or not tolerance else graph.standard
    return Comparison(graph, expected, actual, recorder, tolerance, witness=witness)


def _around(way: Way, title: str, body: str) -> Way:
    """A way whose body has the given one as the function `run`."""
    inner = f"def run(model, arrays):\n{textwrap.indent(way.body, '    ')}"
    return replace(way, title=f"{way.title}, {title}", body=f"{inner}\n\n{body}")


def _by_rows(comparison: Comparison, title: str, ending: str) -> Iterator[Comparison]:
    graph = replace(comparison.graph, takes_any_batch=True)
    expected = _around(comparison.actual, title, _BY_ROWS + ending)
    yield (comparison := replace(comparison, graph=graph, expected=expected, witness=None))
    rows = next(iter(graph.inputs.values())).shape[:1]
    if rows and 0 < rows[0] < _MORE_ROWS:
        batched = {name: x for name, x in graph.inputs.items() if x.shape[:1] == rows}
        order = np.arange(_MORE_ROWS) % rows[0]
        yield comparison.with_arrays({name: x[order] for name, x in batched.items()})


def _of_pair(pairs: Sequence[tuple[Side, Side]], check: Check, tolerance: float) -> Iterator[Start]:
    """A fault of one library can be cut much further than a difference between two models."""
    for pair in pairs:
        yield from _of_one_library(*pair, tolerance)
    if wrong := _wrong_layer(pairs[0][0].call, check):
        a, b = map(side_of_layers, pairs[0], (wrong.tested, wrong.trusted))
        if a and b:
            limit = max(wrong.limit or tolerance, min(tolerance, (wrong.added or 0) / 16))
            yield from _of_one_library(a, b, tolerance and limit)
            yield from _of_one_library(a, b, tolerance and limit, by_standard=True)
            yield from _of_two_models(a, b, tolerance and limit)
    for pair in pairs:
        yield from _of_one_library(*pair, tolerance, by_standard=True)
        yield from _of_two_models(*pair, tolerance)


def _of_one_library(
    tested: Side, trusted: Side, tolerance: float, *, by_standard: bool = False
) -> Iterator[Start]:
    """The graph of one side, run in a way that gives what the other side does."""
    for side, other in (tested, trusted), (trusted, tested):
        for graph, [library] in side.recorded:
            strangers = [each for each in other.libraries if each is not library]
            plain = [way for way in side.ways(graph, [library]) if way.is_plain]
            judging = [*filter(None, [graph.standard])] if by_standard else plain
            for own in side.ways(graph, [library], AS_IT_IS):
                for way in judging:
                    if way.body != own.body or way.variables != own.variables:
                        real = other.outputs, side.outputs
                        yield Start(_compared(graph, way, own, tolerance), real)
                for way in other.ways(graph, strangers, AS_IT_IS) if not by_standard else ():
                    ways = (way, own) if side is tested else (own, way)
                    yield Start(
                        _compared(graph, *ways, tolerance), (trusted.outputs, tested.outputs)
                    )


def _of_two_models(tested: Side, trusted: Side, tolerance: float) -> Iterator[Start]:
    for graph, libraries in tested.forms():
        for other, others in trusted.forms():
            model, reference = joined(graph, other)
            for actual, expected in itertools.product(
                tested.ways(graph, libraries, AS_IT_IS), trusted.ways(other, others, AS_IT_IS)
            ):
                actual = replace(actual, title=f"your model: {actual.title}")
                expected = replace(expected, title=f"your reference: {expected.title}")
                comparison = Comparison(model, expected, actual, actual, tolerance, reference)
                shared = comparison.with_arrays(comparison.arrays)
                yield Start(shared, (trusted.outputs, tested.outputs))
