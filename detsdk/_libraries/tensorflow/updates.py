"""Following tapes and updates, eager or in a `tf.function`, for TensorFlow and for Keras on it."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from detsdk._contracts.step_draft import Draft, Drafts, Reader
from detsdk._libraries.tensorflow import graph_notes
from detsdk._libraries.tensorflow.graph_notes import Notes
from detsdk._python import thread_basics
from detsdk._python.modules import loaded
from detsdk._python.wrappers import Function

tf = loaded("tensorflow")


class _Pass(thread_basics.local):
    """What the thread has seen of the pass that it is making."""

    #: What a model and its loss function have received under the tape.
    data: Sequence[tuple[str, Any]] = ()
    #: The models that have run under it, each with what reads it.
    models: Sequence[tuple[Reader, Any]] = ()
    #: The last loss that was scaled, after and before.
    scaled: tuple[Any, Any] = (None, None)
    #: The variables that have a gradient, by id, and those of them that have not changed yet.
    variables: Sequence[weakref.ref[Any]] = ()
    waiting: frozenset[int] = frozenset()
    gradients: Sequence[Any] = ()


now = _Pass()


def name_of(variable: Any) -> str:
    return str(getattr(variable, "path", None) or variable.name).removesuffix(":0")


def value_of(variable: Any) -> Any:
    """A variable's value on this device. Reading a distributed one could wait for other workers."""
    own = variable if isinstance(variable, tf.Variable) else variable.value  # Keras 3 wraps it
    own = getattr(own, "_primary", own)
    return tf.raw_ops.ReadVariableOp(resource=own.handle, dtype=own.dtype)


def _is_variable(value: Any) -> bool:
    return isinstance(value, tf.Variable) or isinstance(getattr(value, "_value", 0), tf.Variable)


def is_first_replica() -> bool:
    replica = tf.distribute.get_replica_context()
    if replica is None or not tf.distribute.has_strategy():
        return True
    local = loaded("tensorflow.python.distribute.values_util").get_current_replica_id_as_int()
    return not local


def is_recording() -> bool:
    return bool(loaded("tensorflow.python.eager.record").could_possibly_record())


def read_weight(draft: Draft, variable: Any) -> None:
    draft.add("weights", id(variable), name_of(variable), value_of(variable))
    draft.arrays.append(variable)


def read_later(draft: Draft, reader: Reader, values: Iterable[Any]) -> None:
    """Have `reader` take these values as the step ends, or each step of a traced function."""
    if graph_notes.is_tracing():
        graph_notes.current().read_later(reader, values)
    elif tf.executing_eagerly():
        draft.read_later(reader, values)


def norm_of(gradients: Sequence[Any]) -> float:
    values = [each.values if isinstance(each, tf.IndexedSlices) else each for each in gradients]
    wide = [tf.cast(each, tf.float32) for each in map(tf.convert_to_tensor, values)]
    return float(tf.linalg.global_norm(wide))


def mean_of(loss: Any) -> float:
    return float(loss.numpy().astype("float64").mean())


def after_gradient(draft: Draft, target: Any, sources: Any, gradients: Any) -> None:
    """Take a pass, unless it is no pass of training, as one for the inputs' gradients is not."""
    pairs = zip(tf.nest.flatten(sources), tf.nest.flatten(gradients))
    found = [(source, each) for source, each in pairs if each is not None and _is_variable(source)]
    data, (scaled, unscaled) = now.data, now.scaled
    if not found:
        return
    for reader, model in now.models:
        read_later(draft, reader, [model])
    now.data, now.models, now.scaled = (), (), (None, None)
    losses = [unscaled if each is scaled else each for each in tf.nest.flatten(target)]
    losses = [each for each in losses if isinstance(each, tf.Tensor)]
    now.variables = [weakref.ref(source) for source, _ in found]
    now.waiting = frozenset(id(getattr(source, "_value", source)) for source, _ in found)
    if graph_notes.is_tracing():
        for loss in losses:
            graph_notes.note_loss(loss, is_exportable=not draft.is_held)
    elif tf.executing_eagerly():
        now.gradients = [weakref.ref(each) for _, each in found]
        draft.add_batch(draft.batch(draft.digests(data), losses, mean_of), found[0][1])


@contextlib.contextmanager
def updating(draft: Draft, optimizer: object, pairs: Sequence[Any]) -> Iterator[None]:
    """A block in which an optimizer applies pairs of a gradient and a variable."""
    is_outermost, is_eager = not draft.is_updating, tf.executing_eagerly()
    is_counted, variables = False, [variable for _, variable in pairs]
    with draft.guarded("the gradients"):
        now.waiting, now.gradients = frozenset(), ()
        is_counted = is_outermost and is_first_replica()
        if is_eager and is_first_replica():
            draft.add_before((name_of(each), value_of(each)) for each in variables)
            named = [(name_of(variable), each) for each, variable in pairs if each is not None]
            gradients = [each for _, each in named]
            if not draft.is_held:
                draft.applies(gradients)
            if named:  # an inner optimizer has them unscaled
                draft.add_gradients(id(variables[0]), named, norm_of(gradients))
    with draft.updating():
        yield
    if is_counted:
        with draft.guarded("some steps"):
            if not (draft.is_held and is_eager):
                read_later(draft, read_weight, variables)
            if graph_notes.is_tracing():
                graph_notes.note_update(id(optimizer))
        if is_eager:
            draft.updated()


def assigning(
    drafts: Drafts, original: Function, variable: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Take it for a step when a loop without an optimizer has changed all that had a gradient."""
    draft = drafts.current
    if id(variable) not in now.waiting or draft.is_updating:
        return original(variable, *args, **kwargs)
    variables = [each for reference in now.variables if (each := reference()) is not None]
    if len(now.waiting) > 1:
        with draft.guarded("the weights"):
            if tf.executing_eagerly():
                draft.add_before((name_of(each), value_of(each)) for each in variables)
        now.waiting -= {id(variable)}
        return original(variable, *args, **kwargs)
    gradients = [each() for each in now.gradients]
    if len(gradients) != len(variables) or any(each is None for each in gradients):
        gradients = [None] * len(variables)
    with updating(draft, None, list(zip(gradients, variables))):
        return original(variable, *args, **kwargs)


def calling(drafts: Drafts, original: Function, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Look at a call of a traced function from outside."""
    notes = graph_notes.notes_on(function.graph)
    if notes is None:
        return original(function, *args, **kwargs)
    draft, arguments = drafts.current, args[0] if args else kwargs.get("tensor_inputs", ())
    if not tf.executing_eagerly():
        with draft.guarded("some steps"):
            if graph_notes.is_tracing():
                graph_notes.note_call(notes, arguments)
        return original(function, *args, **kwargs)
    if not notes.trains or draft.is_updating:
        return original(function, *args, **kwargs)
    with draft.guarded("some steps"):
        for counter in notes.counters:
            counter.zero()
        weights = (each for reader, each in notes.readings() if reader is read_weight)
        draft.add_before((name_of(each), value_of(each)) for each in weights)
    result = original(function, *args, **kwargs)
    count, now.waiting = 0, frozenset()
    with draft.guarded("some steps"):
        count = notes.count()
        for reader, value in notes.readings():
            if not draft.is_held and (count or reader is not read_weight):
                draft.read_later(reader, [value])
    with draft.guarded("the data and the loss"):
        _add_call(draft, notes, function.graph, arguments, result, count)
    if count:
        draft.updated(count)
    return result


def _add_call(
    draft: Draft, notes: Notes, graph: Any, arguments: Sequence[Any], result: Any, count: int
) -> None:
    if not draft.is_held:
        draft.applies(arguments)
    data = [(notes.name_of(tensor), tap.take()) for tap, tensor in notes.data.items()]
    if not notes.losses:  # its arguments are gradients
        return
    if not data and count <= 1:
        given = zip(graph.inputs, arguments)
        data = [(notes.name_of(place), each) for place, each in given if graph_notes.is_data(each)]
    losses = [
        tap.take() if tap else graph_notes.returned(graph, loss.deref(), result)
        for loss, tap in notes.losses.items()
    ]
    batch = draft.batch(draft.digests(data), [e for e in losses if e is not None], mean_of)
    arrays = (each for each in tf.nest.flatten(result) if tf.is_tensor(each))
    draft.add_batch(batch, None if count else next(filter(graph_notes.is_data, arrays), None))
