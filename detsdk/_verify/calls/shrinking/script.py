"""A comparison of two ways or two models, and the files of the script that makes it."""

from __future__ import annotations

import io
import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detsdk._contracts.scripts import PICKLED, Graph, Source, Way, comment

SCRIPT = "repro.py"
#: How the last line of its output begins, where it shows the fault.
FAILS = "FAIL"
_STORE = "values.npz"
_INLINE = 64  # elements
_MAIN = """\
def main():
    print("Python", platform.python_version(), "on", platform.platform())
    for module in [{modules}]:
        print(module.__name__, module.__version__)
    np.set_printoptions(threshold=64, precision=8)
    for name, array in {{{inputs}}}.items():
        print(f"\\ninput {{name}}, {{array.dtype}} {{array.shape}}:\\n{{array}}")
    want = expected({want}){index}
    print({expected!a}, want, sep="\\n")
    got = actual({got}){other_index}
    print({actual!a}, got, "", sep="\\n")
    want, got = np.squeeze(want), np.squeeze(got)
    if want.shape != got.shape:
        print("{fails}: the shapes differ")
        return 1
    wrong = ~np.isclose(got, want, rtol={rtol!r}, atol={atol!r}, equal_nan=True)
    if wrong.any():
        first = f"the first is {{got[wrong][0]}} and should be {{want[wrong][0]}}"
        print(f"{fails}: {{wrong.sum()}} of {{wrong.size}} values differ, {{first}}")
        return 1
    print("OK: the results agree")
    return 0


if __name__ == "__main__":
    sys.exit(main())"""


@dataclass(frozen=True)
class Comparison:
    """What a script does."""

    graph: Graph
    expected: Way
    actual: Way
    #: The way that computes the values at which the graph is cut.
    recorder: Way
    #: The largest max|a - b| / max|a| that is no fault.
    tolerance: float
    #: The model that `expected` runs, where that is another. Arrays of one name are shared.
    reference: Graph | None = None
    #: A third way, which is in no script, and tells a fault from a graph that is not valid.
    witness: Way | None = None

    @property
    def graphs(self) -> list[Graph]:
        return [self.graph, *filter(None, [self.reference])]

    @property
    def has_pickle(self) -> bool:
        return any(each.form == PICKLED for each in self.graphs)

    @property
    def inputs(self) -> dict[str, Any]:
        return {name: x for graph in self.graphs for name, x in graph.inputs.items()}

    @property
    def arrays(self) -> dict[str, Any]:
        return {name: x for graph in self.graphs for name, x in graph.arrays.items()}

    def with_arrays(self, changes: Mapping[str, Any]) -> Comparison:
        def changed(graph: Graph) -> Graph:
            inputs = {name: changes.get(name, x) for name, x in graph.inputs.items()}
            weights = {name: changes.get(name, x) for name, x in graph.weights.items()}
            return replace(graph, inputs=inputs, weights=weights)

        reference = self.reference and changed(self.reference)
        return replace(self, graph=changed(self.graph), reference=reference)

    def in_plain_names(self) -> Comparison:
        """The same with x0, w0, t0 and y0, so that no name of the model's gets into a script."""
        shared = {name: f"x{n}" for n, name in enumerate(self.inputs)}
        weights = (name for name in self.arrays if name not in shared)
        shared.update({name: f"w{n}" for n, name in enumerate(weights)})

        def renamed(graph: Graph) -> Graph:
            width, count = len(str(len(graph.outputs) - 1)), itertools.count()
            names = {name: f"y{n:0{width}}" for n, name in enumerate(graph.outputs)}
            names.update({name: shared[name] for name in graph.arrays})
            return graph.renamed(lambda k: names.get(k) or names.setdefault(k, f"t{next(count)}"))

        reference = self.reference and renamed(self.reference)
        return replace(self, graph=renamed(self.graph), reference=reference)


@dataclass(frozen=True)
class Fault:
    """How one output of a comparison is wrong."""

    #: Its place among the outputs.
    output: int
    #: "shape", "non-finite", "integers" or "values".
    kind: str
    #: The largest error, by itself and as a multiple of what is allowed.
    error: float
    excess: float
    #: The magnitude against which errors are measured.
    scale: float
    expected: Any
    actual: Any


def files_of(comparison: Comparison, fault: Fault | None = None) -> dict[str, bytes]:
    """The script and what it reads. Without a fault it only defines `expected` and `actual`."""
    plain, stored = comparison.in_plain_names(), dict[str, Any]()
    expected, actual = plain.expected, plain.actual
    models = {"model": plain.graph, **({"reference": plain.reference} if plain.reference else {})}
    sources = {name: graph.write(graph, name) for name, graph in models.items()}
    taken = {k: list(g.inputs if sources[k].has_weights else g.arrays) for k, g in models.items()}
    arrays = {k: x for k, x in plain.arrays.items() if any(k in each for each in taken.values())}
    calls = [f"{name}, {{{_entries(taken[name])}}}" for name in models]
    if fault and expected.imports == actual.imports and expected.variables != actual.variables:
        # One process cannot have a library set up in both ways.
        settings = " ".join(
            f"{k}={v}" for k, v in expected.variables.items() - actual.variables.items()
        )
        body = f"{comment(f'As recorded, with {settings}.')}\nreturn [recorded]"
        arrays["recorded"], expected = fault.expected, replace(expected, body=body, variables={})
    values = [f"{name} = {_literal(name, x, stored)}" for name, x in arrays.items()]
    imports = _imports([*sources.values(), expected, actual])
    blocks = [
        "\n".join(_head(actual, expected, imports, values, has_store=bool(stored))),
        *(each.code for each in sources.values()),
        _function("expected", expected),
        _function("actual", actual),
        f"ARGUMENTS = {{'expected': ({calls[-1]}), 'actual': ({calls[0]})}}",
    ]
    if fault:
        modules = [each.split()[-1] for each in imports if each.startswith("import ")]
        modules = [each for each in modules if each != "pickle"]
        is_float = fault.expected.dtype.kind in "fc"
        rtol = plain.tolerance / 2 * is_float
        blocks[-1] = _MAIN.format(
            modules=", ".join(modules),
            inputs=_entries(list(plain.inputs)),
            want=calls[-1],
            got=calls[0],
            index="[0]" if "recorded" in arrays else f"[{fault.output}]",
            other_index=f"[{fault.output}]",
            expected=f"\nexpected ({expected.title}):",
            actual=f"\nactual ({actual.title}):",
            fails=FAILS,
            rtol=float(f"{rtol:.3g}"),
            atol=float(f"{rtol * fault.scale:.3g}"),
        )
    files = {name: data for each in sources.values() for name, data in each.files.items()}
    if stored:
        np.savez(file := io.BytesIO(), **stored)
        files[_STORE] = file.getvalue()
    return {SCRIPT: ("\n\n\n".join(blocks) + "\n").encode("ascii"), **files}


def _entries(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}": {name}' for name in names)


def _imports(parts: Sequence[Source | Way]) -> list[str]:
    lines = {"import numpy as np", *(line for part in parts for line in part.imports)}
    return sorted(lines, key=lambda line: (line.startswith("from"), line))


def _head(
    actual: Way, expected: Way, imports: Sequence[str], values: Sequence[str], *, has_store: bool
) -> Iterator[str]:
    yield '"""Exits with status 1 while these two results differ, and with 0 once they agree."""\n'
    yield comment(f"expected: {expected.title}")
    yield comment(f"actual:   {actual.title}")
    variables = {**expected.variables, **actual.variables}
    yield "\n" + "import os\n" * bool(variables) + "import platform\nimport sys"
    yield "from pathlib import Path\n"
    if variables:
        yield 'if __name__ == "__main__":'
        yield from (f"    os.environ.setdefault({k!a}, {v!a})" for k, v in variables.items())
        yield ""
    yield from imports
    yield "\nHERE = Path(__file__).parent"
    if has_store:
        yield f'stored = dict(np.load(HERE / "{_STORE}"))'
    yield from values


def _function(name: str, way: Way) -> str:
    return f"def {name}(model, arrays):\n{textwrap.indent(way.body, '    ')}"


def ramp(like: Any) -> Any:
    """1, 2, 3 and so on."""
    with np.errstate(over="ignore"):
        return np.arange(1, like.size + 1).astype(like.dtype).reshape(like.shape)


def noise(like: Any) -> Any:
    """Normal numbers from seed 0, which NumPy never changes."""
    return np.asarray(np.random.RandomState(0).standard_normal(like.shape)).astype(like.dtype)


def _literal(name: str, array: Any, stored: dict[str, Any]) -> str:
    """An expression for an array, which is put into `stored` if that would be long."""
    shape, dtype = array.shape, f'"{array.dtype.name}"'
    if array.size and array.dtype.kind in "fiub" and np.isfinite(array).all():
        first = array.reshape(-1)[:1]
        if array.tobytes() == first.tobytes() * array.size:
            return f"np.full({shape}, {_numbers(first)[0]}, {dtype})"
        if array.size > 4 and np.array_equal(array, ramp(array)):
            return f"np.arange(1, {array.size + 1}).astype({dtype}).reshape({shape})"
        if array.dtype.kind == "f" and np.array_equal(array, noise(array)):
            return f"np.random.RandomState(0).standard_normal({shape}).astype({dtype})"
        if array.size <= _INLINE:
            return f"np.array({_numbers(array)}, {dtype})"
        usual = np.sort(array, axis=None)[array.size // 2 :][:1]
        if len(odd := np.flatnonzero(array != usual)) == 1:
            values = f"{_numbers(array.reshape(-1)[odd])[0]}, {_numbers(usual)[0]}"
            flat = f"np.where(np.arange({array.size}) == {odd[0]}, {values})"
            return f"{flat}.astype({dtype}).reshape({shape})"
    stored[name] = array
    return f'stored["{name}"]'


def _numbers(array: Any) -> Any:
    """Nested lists, with no more digits than the type needs."""
    return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()
