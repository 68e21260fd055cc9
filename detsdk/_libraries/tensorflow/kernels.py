"""The random ops of a `tf.function`, whose positions lie inside TensorFlow's kernels.

A position cannot be read. But a kernel moves on by a fixed amount for each number that it gives, so
counting the calls tells it. Nor can it be set. So after `restore()` a copy of the function runs,
with the stateless ops that give the same numbers from that position.
"""

from __future__ import annotations

import collections
import copy
import itertools
import weakref
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from detsdk._libraries.tensorflow import eager, stateless
from detsdk._python.modules import LazyModule, loaded
from detsdk._random import lock_state
from detsdk.errors import Message

tf = LazyModule("tensorflow")
Shapes = tuple[tuple[int, ...], ...]
STATELESS = {
    "RandomUniform": "StatelessRandomUniformV2",
    "RandomUniformInt": "StatelessRandomUniformIntV2",
    "RandomStandardNormal": "StatelessRandomNormalV2",
    "TruncatedNormal": "StatelessTruncatedNormalV2",
}
#: How far a kernel moves for each number.
_STRIDE = 256
PHILOX = 1
_NOT_RESTORED = Message(
    "The random ops in the tf.function {} could not go on from the snapshot. Draw from a "
    "tf.random.Generator there.",
    code="state-not-restored",
)
_copies = itertools.count()


class _Since:
    """The kernels that have run since the global seed was set, which restarts them all."""

    def __init__(self, seeding: object) -> None:
        self.seeding = seeding
        #: How often each function has run, by the shapes of its arguments where those matter.
        self.calls: weakref.WeakKeyDictionary[Kernels, collections.Counter[Shapes]]
        self.calls = weakref.WeakKeyDictionary()
        #: The traces of a restored snapshot, each with how many numbers its ops have given.
        self.restored: list[dict[str, Any]] = []
        #: How many numbers each eager op with a seed has given, and which go on from a snapshot.
        self.ops: collections.Counter[str] = collections.Counter()
        self.restored_ops: set[str] = set()
        #: The calls of the eager ops whose positions those do not tell.
        self.other_ops: collections.Counter[tuple[str, object]] = collections.Counter()


_state = [_Since(None)]


def since() -> _Since:
    """Return what has run since the global seed was set."""
    if _state[0].seeding is not (seeding := getattr(eager.context(), "_rng", None)):
        _state[0] = _Since(seeding)  # every set_seed makes a new one
    return _state[0]


def counter(drawn: int, op_seed: int) -> Any:
    """Return the counter of a kernel that has given so many numbers."""
    return tf.constant([drawn * _STRIDE % 2**64, op_seed], tf.uint64)


def _as_list(shape: Any) -> list[int | None] | None:
    return None if shape.rank is None else shape.as_list()


class Kernels:
    """The stateful random ops of one trace of a function."""

    def __init__(self, function: Any) -> None:
        graph = function.graph
        ops = [each for each in graph.get_operations() if stateless.is_drawing(each.type)]
        inner = (
            node.op for f in graph._functions.values() for node in f.cached_definition.node_def
        )
        is_compiled = function.function_def.attr.get("_XlaMustCompile")
        #: Whether counting its calls tells where its kernels stand.
        self.is_known = all(each.type in STATELESS for each in ops) and not (
            any(map(stateless.is_drawing, inner)) or (is_compiled and is_compiled.b)
        )
        ops = ops if self.is_known else []
        self.name, self._function = graph.name, weakref.ref(function)
        self._names = [each.name for each in ops]
        self._seeds = [[each.get_attr("seed"), each.get_attr("seed2")] for each in ops]
        self._static = _sizes(ops)
        self._inferred: dict[Shapes, list[int] | None] = {}
        arguments = graph.inputs[: len(graph.inputs) - len(function.captured_inputs)]
        self._shapes = [_as_list(each.shape) for each in arguments]
        given = tf.nest.flatten(function.structured_input_signature)
        constants = [each for each in given if isinstance(each, (bool, int, float, str))]
        self._identity = repr(
            (self.name, constants, self._seeds, [a.dtype.name for a in arguments])
        )
        self._copy: Any = None

    def _sizes_for(self, shapes: Shapes) -> list[int] | None:
        """Return how many numbers each op gives for such arguments, if their shapes decide it."""
        if self._static is not None or (function := self._function()) is None:
            return self._static
        if shapes not in self._inferred:
            rest = [each.shape for each in function.graph.inputs[len(shapes) :]]
            convert = import_module("tensorflow.python.framework.function_def_to_graph")
            definition = copy.deepcopy(function.function_def)
            definition.arg_attr.clear()  # the shapes that it was traced with
            graph = convert.function_def_to_graph(
                definition, input_shapes=[*map(tf.TensorShape, shapes), *rest]
            )
            self._inferred[shapes] = _sizes([*map(graph.get_operation_by_name, self._names)])
        return self._inferred[shapes]

    def describe(self, calls: collections.Counter[Shapes]) -> dict[str, Any] | None:
        """Return its entry in a snapshot, or None if it cannot have one."""
        drawn = [0] * len(self._names)
        for shapes, count in calls.items() if self.is_known else ():
            if (sizes := self._sizes_for(shapes)) is None:
                return None
            drawn = [total + count * size for total, size in zip(drawn, sizes)]
        entry = {"function": self._identity, "shapes": self._shapes, "drawn": drawn}
        return entry if self.is_known else None

    def call(self, function: Any, arguments: Sequence[Any], captured: Sequence[Any]) -> Any:
        """Count a call. If it goes on from a snapshot, make it, and return its result in a list."""
        state, inputs = since(), [*arguments, *captured]
        tapes = loaded("tensorflow.python.ops.gradients_util").PossibleTapeGradientTypes(inputs)
        self.is_known &= not tapes  # the function that runs under a tape has kernels of its own
        entries = [each for each in state.restored if each["function"] == self._identity]
        is_needed = entries or self._static is None
        shapes = tuple(tuple(each.shape) for each in arguments) if is_needed else ()
        if entries and self.is_known and (sizes := self._sizes_for(shapes)) is not None:
            return [self._go_on(function, inputs, self._entry_for(shapes, entries), sizes)]
        if entries:
            lock_state.report_problem(_NOT_RESTORED.format(self.name))
        state.calls.setdefault(self, collections.Counter())[shapes] += 1
        return None

    def _entry_for(self, shapes: Shapes, entries: list[dict[str, Any]]) -> dict[str, Any]:
        """Return the trace that the unbroken run would have used: the narrowest that fits."""

        def fits(entry: dict[str, Any]) -> bool:
            pairs = zip(map(tf.TensorShape, entry["shapes"]), shapes)
            return all(traced.is_compatible_with(given) for traced, given in pairs)

        if fitting := list(filter(fits, entries)):
            return min(fitting, key=lambda entry: repr(entry["shapes"]).count("None"))
        new = {"function": self._identity, "shapes": self._shapes, "drawn": [0] * len(self._names)}
        since().restored.append(new)
        return new

    def _go_on(
        self, function: Any, inputs: list[Any], entry: dict[str, Any], sizes: list[int]
    ) -> Any:
        self._copy = self._copy or self._stateless_copy(function)
        pairs = zip(entry["drawn"], self._seeds)
        counters = [counter(drawn, seeds[1]) for drawn, seeds in pairs]
        result = self._copy.call_preflattened([*inputs, *counters])
        entry["drawn"] = [total + size for total, size in zip(entry["drawn"], sizes)]
        return result

    def _stateless_copy(self, function: Any) -> Any:
        definition = copy.deepcopy(function.function_def)
        definition.signature.name += f"_resumed_{next(_copies)}"
        nodes = {node.name: node for node in definition.node_def}
        for index, (name, seeds) in enumerate(zip(self._names, self._seeds)):
            node, argument = nodes[name], f"detsdk_counter_{index}"
            definition.signature.input_arg.add(name=argument, type=tf.uint64.as_datatype_enum)
            if "_input_shapes" in definition.attr:
                definition.attr["_input_shapes"].list.shape.add().dim.add(size=2)
            key = _add_constant(definition, f"detsdk_key_{index}", seeds[:1], tf.uint64)
            algorithm = _add_constant(definition, f"detsdk_algorithm_{index}", PHILOX, tf.int32)
            node.input[1:1] = [key, argument, algorithm]
            node.op = STATELESS[node.op]
            for old, new in ("T", "Tshape"), ("Tout", "dtype"), ("seed", None), ("seed2", None):
                if old in node.attr:
                    if new:
                        node.attr[new].CopyFrom(node.attr[old])
                    del node.attr[old]
        atomic = loaded("tensorflow.python.eager.polymorphic_function.atomic_function")
        return atomic.from_function_def(definition, function._inference_function.function_type)


def _add_constant(definition: Any, name: str, value: Any, dtype: Any) -> str:
    node = definition.node_def.add(name=name, op="Const")
    node.attr["dtype"].type = dtype.as_datatype_enum
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, dtype))
    return f"{name}:output:0"


def _sizes(ops: Sequence[Any]) -> list[int] | None:
    sizes = [each.outputs[0].shape.num_elements() for each in ops]
    return None if None in sizes else sizes


def save() -> tuple[list[dict[str, Any]], list[str]]:
    """Return the entries for a snapshot, and the names of the functions that cannot have one."""
    state = since()
    described = [(each.name, each.describe(calls)) for each, calls in list(state.calls.items())]
    traces = collections.Counter(repr((e["function"], e["shapes"])) for _, e in described if e)
    entries, unsaved = [dict(each) for each in state.restored], set()
    for name, entry in described:
        if entry and traces[repr((entry["function"], entry["shapes"]))] == 1:
            entries.append(entry)
        else:  # twins could not be told apart
            unsaved.add(name)
    return entries, sorted(unsaved)


def load(functions: Sequence[dict[str, Any]], ops: Mapping[str, int]) -> None:
    state = since()
    state.restored = [dict(each) for each in functions]
    state.ops, state.restored_ops = collections.Counter(ops), set(ops)
