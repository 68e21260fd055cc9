"""Any function as a graph of one node, for work that no library can take apart."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from detsdk._contracts import Library
from detsdk._contracts.arrays import Array
from detsdk._contracts.model import Function
from detsdk._contracts.scripts import PICKLED, Graph, Node, Source
from detsdk._libraries import loaded_libraries
from detsdk._python.modules import is_user_file
from detsdk._values.arrays import numbers_of
from detsdk._values.flatten import flatten
from detsdk._verify.calls.fresh_call import packed

_CODE = """\
{helper}

def {name}({parameters}):
    args, kwargs = list({name}_args), dict({name}_kwargs)
{assignments}    outputs = arrays_in({name}_function(*args, **kwargs))
    return [{outputs}]


{name}_function, {name}_args, {name}_kwargs = pickle.loads((HERE / "{name}.pickle").read_bytes())"""


def arrays_in(value: Any) -> list[Any]:
    if hasattr(value, "shape") or isinstance(value, (int, float)):
        return [value]
    parts = value.values() if isinstance(value, Mapping) else value
    is_nested = isinstance(value, (Mapping, list, tuple))
    return [array for part in parts for array in arrays_in(part)] if is_nested else []


def plain_arrays(leaves: Mapping[str, object]) -> list[Any]:
    """Copies of the arrays among the leaves, with float32 for the floats that NumPy lacks."""
    arrays = [each for each in leaves.values() if isinstance(each, Array)]
    return [
        np.array(numbers_of(each, each.data), "float32")
        if each.decode or each.dtype == "bfloat16"
        else np.array(each.data)
        for each in arrays
    ]


def pickled(fn: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Graph:
    """The graph of this call, whose inputs are the arguments that are arrays. It calls `fn`.

    Its node's `detail` names the library whose array it returns.
    """
    inputs, places = {}, {}
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    for key, value in given.items():
        if conversion := _conversion(value, loaded_libraries()):
            [inputs[f"argument {key}"]] = plain_arrays(flatten(value))
            place = f"args[{key}]" if isinstance(key, int) else f"kwargs[{key!a}]"
            places[place], given[key] = conversion, None
    data = _by_value((fn, [given[n] for n in range(len(args))], {k: given[k] for k in kwargs}))
    results = arrays_in(fn(*args, **kwargs))
    outputs = tuple(f"output {n}" for n in range(len(results)))
    makers = [e.name for e in loaded_libraries() if any(_conversion(y, [e]) for y in results[:1])]
    kind = getattr(fn, "__name__", None) or type(fn).__name__
    node = Node(str(kind), tuple(inputs), outputs, makers, holds_values=True)
    return Graph(PICKLED, (node,), inputs, {}, outputs, functools.partial(_write, data, places))


def _conversion(value: Any, libraries: Iterable[Library]) -> Source | None:
    able = (each.scripts for each in libraries if each.has("scripts"))
    return next(filter(None, (each.conversion(value) for each in able)), None)


def _by_value(value: object) -> bytes:
    """A pickle that holds the user's own code too, since the script will not find that."""
    import cloudpickle

    with ExitStack() as stack:
        already = cloudpickle.list_registry_pickle_by_value()
        libraries = {each.module.partition(".")[0] for each in loaded_libraries()}
        for name, module in list(sys.modules.items()):
            members = vars(module) if inspect.ismodule(module) else {}
            path = members.get("__file__") if members.get("__name__") == name else None
            is_skipped = name in already or name.partition(".")[0] in libraries
            if isinstance(path, str) and is_user_file(path) and not is_skipped:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return packed(value, _without_module)


def _without_module(reduced: Any) -> None:
    """Take the name out of a function's globals, or a compiler looks for them in that module."""
    parts: Any = reduced[1] if isinstance(reduced, tuple) else ()
    if len(parts) > 1 and inspect.iscode(parts[0]) and isinstance(parts[1], dict):
        parts[1].pop("__name__", None)


def _write(data: bytes, places: Mapping[str, Source], graph: Graph, name: str) -> Source:
    [node] = graph.nodes
    code = _CODE.format(
        helper=inspect.getsource(arrays_in).replace(": Any) -> list[Any]", ")"),
        name=name,
        parameters=", ".join(graph.arrays),
        assignments="".join(
            f"    {place} = {conversion.code.format(array)}\n"
            for (place, conversion), array in zip(places.items(), node.inputs)
        ),
        outputs=", ".join(f"outputs[{node.outputs.index(each)}]" for each in graph.outputs),
    )
    imports = [line for each in places.values() for line in each.imports]
    imports += "import pickle", "from collections.abc import Mapping"
    return Source(code, tuple(imports), {f"{name}.pickle": data})
