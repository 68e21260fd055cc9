"""What a traced function does to train, as noted while it is traced.

A scalar loss, a batch from an iterator and the turns of a loop are copied out through a `Tap`.
Gradients are not: a second reader of one can change how TensorFlow fuses and rounds.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from detsdk._contracts.step_draft import Reader
from detsdk._python.modules import loaded

tf = loaded("tensorflow")
_ATTRIBUTE = "_detsdk_notes"
#: How tf.data names the functions that AutoGraph makes of a loop over a dataset.
_DATASET_BODIES = ("Dataset_scan_", "scan_", "reduce_")
#: In place of an optimizer, for a library that says itself where a batch is trained on.
BATCHES = 0
_numbers = itertools.count()


def is_for_xla() -> bool:
    util = loaded("tensorflow.python.ops.control_flow_util")
    return bool(util.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph()))


def _can_tap() -> bool:
    """Whether the function runs in this process, and on a device that can reach a tap."""
    is_remote = "ParameterServer" in type(tf.distribute.get_strategy()).__name__
    is_replicated = is_for_xla() and tf.distribute.has_strategy()
    return not (is_remote or is_replicated or tf.config.list_logical_devices("TPU"))


class Tap:
    """A variable that a graph writes to. It finds it by name, so that it can still be exported."""

    def __init__(self, dtype: Any) -> None:
        self._dtype, self._name = dtype, f"detsdk_tap_{next(_numbers)}"
        self._is_captured = is_for_xla()  # which cannot look a variable up
        with tf.init_scope():
            self._handle = self._find()

    def _on_device(self) -> Any:
        return contextlib.nullcontext() if self._is_captured else tf.device("CPU:0")

    def _find(self) -> Any:
        shape: list[int] | None = [] if self._is_captured else None
        with self._on_device():
            return tf.raw_ops.VarHandleOp(dtype=self._dtype, shape=shape, shared_name=self._name)

    def _write(self, operation: Any, value: Any) -> None:
        with self._on_device():
            operation(resource=self._handle if self._is_captured else self._find(), value=value)

    @classmethod
    def of(cls, tensor: Any) -> Tap:
        """A tap that takes this tensor's value."""
        tap = cls(tensor.dtype)
        if tap._is_captured:
            tap.zero()
        tap._write(tf.raw_ops.AssignVariableOp, tensor)
        return tap

    @classmethod
    def counter(cls) -> Tap:
        """A tap that counts how often this place is run."""
        tap = cls(tf.int64)
        tap.zero()
        tap._write(tf.raw_ops.AssignAddVariableOp, tf.ones((), tf.int64))
        return tap

    def zero(self) -> None:
        """Start it from 0."""
        with tf.init_scope():
            tf.raw_ops.AssignVariableOp(resource=self._handle, value=tf.zeros((), self._dtype))

    def read(self) -> Any:
        """Its value."""
        return tf.raw_ops.ReadVariableOp(resource=self._handle, dtype=self._dtype)

    def take(self) -> Any:
        """Its value, which it then lets go. None if this call has not written one."""
        if not tf.raw_ops.VarIsInitializedOp(resource=self._handle):
            return None
        value = self.read()
        if not self._is_captured:
            tf.raw_ops.DestroyResourceOp(resource=self._handle)
        return value


class Notes:
    """The notes on one function. They keep none of the program's objects alive."""

    def __init__(self) -> None:
        #: By optimizer: its updates that run once in each call, and the counters of the others.
        self.updates: Counter[int] = Counter()
        self.counters: dict[Tap, int] = {}
        #: The tap of each loss, by the loss's tensor. None where only the outputs can show it.
        self.losses: dict[Any, Tap | None] = {}
        #: The tensors of the batch by their taps, and names for any that a library knows.
        self.data: dict[Tap, Any] = {}
        self.names: dict[Any, str] = {}
        self._read: dict[tuple[int, Reader], weakref.ref[Any]] = {}

    @property
    def trains(self) -> bool:
        """Whether the function has a part in a step."""
        return bool(self.updates or self.counters or self.losses)

    def name_of(self, tensor: Any) -> str:
        """The name of an argument, or of a tensor from an iterator."""
        return self.names.get(tensor.ref()) or tensor.name.removesuffix(":0")

    def read_later(self, reader: Reader, values: Iterable[Any]) -> None:
        """Have `reader` take these values after each call."""
        self._read.update({(id(each), reader): weakref.ref(each) for each in values})

    def readings(self) -> Iterator[tuple[Reader, Any]]:
        """What `read_later` was given."""
        for (_, reader), reference in self._read.items():
            if (value := reference()) is not None:
                yield reader, value

    def count(self) -> int:
        """How many steps the last call has taken: its batches, or its busiest optimizer's."""
        counts = self.updates.copy()
        for tap, optimizer in self.counters.items():
            counts[optimizer] += int(tap.read())
        return counts[BATCHES] if BATCHES in counts else max(counts.values(), default=0)


def notes_on(graph: Any) -> Notes | None:
    return getattr(graph, _ATTRIBUTE, None)


def _is_body(graph: Any) -> bool:
    """Whether it is the body of a loop or a branch, which runs any number of times."""
    branch = loaded("tensorflow.python.ops.control_flow_v2_func_graphs").ControlFlowFuncGraph
    is_inner = graph.building_function and graph.outer_graph.building_function
    return isinstance(graph, branch) or (is_inner and graph.name.startswith(_DATASET_BODIES))


def is_tracing() -> bool:
    """Whether a function is being traced that will be called eagerly, and not exported."""
    is_saving = loaded("tensorflow.python.saved_model.save_context").in_save_context()
    return (
        tf.inside_function()
        and tf.compat.v1.executing_eagerly_outside_functions()
        and not is_saving
    )


def current() -> Notes:
    """The notes on the function that is being traced."""
    graph = tf.compat.v1.get_default_graph()
    while _is_body(graph):
        graph = graph.outer_graph
    setattr(graph, _ATTRIBUTE, notes := notes_on(graph) or Notes())
    return notes


def note_update(optimizer: int) -> None:
    if _is_body(tf.compat.v1.get_default_graph()) and _can_tap():
        current().counters[Tap.counter()] = optimizer
    else:
        current().updates[optimizer] += 1


def note_loss(loss: Any, *, is_exportable: bool) -> None:
    if loss.ref() not in current().losses:
        can_tap = not is_for_xla() or (not is_exportable and loss.shape == ())
        current().losses[loss.ref()] = Tap.of(loss) if can_tap and _can_tap() else None


def is_data(tensor: Any) -> bool:
    """Whether it can be part of a batch. A scalar is rather a learning rate or a step's number."""
    return tensor.dtype not in (tf.resource, tf.variant) and tensor.shape.rank != 0


def note_batch(tensors: Iterable[Any]) -> None:
    if not is_for_xla() and _can_tap():
        current().data.update({Tap.of(each): each for each in filter(is_data, tensors)})


def note_call(inner: Notes, arguments: Iterable[Any]) -> None:
    """Take over the notes on a function that the one being traced calls."""
    outer = current()
    if inner.losses and not outer.data and _is_body(tf.compat.v1.get_default_graph()):
        note_batch(arguments)
    for optimizer in inner.updates.elements():
        note_update(optimizer)
    outer.counters.update(inner.counters)
    outer.losses.update(inner.losses)
    outer.data.update(inner.data)
    outer.names.update(inner.names)
    outer._read.update(inner._read)


def returned(graph: Any, loss: Any, result: Any) -> Any:
    """The value of a graph's tensor among the results of a call, or None."""
    outputs = tf.nest.flatten(graph.structured_outputs, expand_composites=True)
    for output, value in zip(outputs, tf.nest.flatten(result, expand_composites=True)):
        source = output
        while tf.is_tensor(source) and source is not loss and source.op.type == "Identity":
            source = source.op.inputs[0]
        if source is loss:
            return value
    return None
