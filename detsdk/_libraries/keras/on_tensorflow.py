"""The steps of Keras 2, and of Keras 3 on TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from detsdk._contracts.step_draft import Draft, Drafts
from detsdk._libraries.keras import parts, training
from detsdk._libraries.keras.training import MOST_HELD
from detsdk._libraries.tensorflow import graph_notes, steps, updates
from detsdk._libraries.tensorflow.updates import now
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch
from detsdk._python.wrappers import Function

tf = loaded("tensorflow")


def _training(draft: Draft, model: Any, function: Function, iterator: Any) -> Any:
    if not tf.executing_eagerly():  # it is part of the program's own function
        return function(iterator)
    logs = training.held(draft, model, parts.value_of, function, iterator)
    training.read_model(draft, model)
    draft.finish(draft.count or 1)
    return logs


def _running_replicas(
    drafts: Drafts,
    original: Function,
    strategy: Any,
    fn: Any,
    args: Any = (),
    *rest: Any,
    **kwargs: Any,
) -> Any:
    """Keras comes here once for each batch."""
    if (draft := drafts.current).is_held:
        with draft.guarded("the data"):
            if graph_notes.is_tracing():
                graph_notes.note_update(graph_notes.BATCHES)
                for name, value in training.fields_of(args[0]) if args else ():
                    tensors = filter(tf.is_tensor, tf.nest.flatten(value, expand_composites=True))
                    graph_notes.current().names.update({each.ref(): name for each in tensors})
            elif args:
                count = draft.count + 1
                draft.clear(keeps_before=True)
                draft.count, data = count, strategy.experimental_local_results(args[0])[0]
                draft.add_batch(training.batch_of(draft, data))
    return original(strategy, fn, args, *rest, **kwargs)


def _calling_layer(
    drafts: Drafts, original: Function, layer: Any, /, *args: Any, **kwargs: Any
) -> Any:
    is_metric = hasattr(type(layer), "update_state")  # a layer in Keras 2
    if training.layers.is_inside or drafts.current.is_held or is_metric:
        return original(layer, *args, **kwargs)
    with drafts.current.guarded("the data and the buffers"):
        if updates.is_recording():
            now.models = [*now.models[-MOST_HELD:], (parts.read_state, layer)]
            if not now.data and tf.executing_eagerly():  # a later one gets its outputs
                now.data = training.inputs_in(args, kwargs)
    return training.as_outermost(original, layer, *args, **kwargs)


def _calling_loss(
    drafts: Drafts, original: Function, loss: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if not (training.layers.is_inside or drafts.current.is_held) and tf.executing_eagerly():
        with drafts.current.guarded("the data"):
            if updates.is_recording() and len(now.data) < MOST_HELD:
                now.data = [*now.data, *training.labels_in(args, kwargs)]
    return original(loss, *args, **kwargs)


def _scaling(drafts: Drafts, original: Function, optimizer: Any, loss: Any) -> Any:
    now.scaled = original(optimizer, loss), loss
    return now.scaled[0]


def _note(draft: Draft, optimizer: Any) -> None:
    if not (draft.is_held or draft.is_updating):
        with draft.guarded("the learning rate"):
            updates.read_later(draft, parts.read_optimizer, [optimizer])


def _apply(
    drafts: Drafts, original: Function, optimizer: Any, grads: Any, trainable_variables: Any = None
) -> Any:
    variables = None if trainable_variables is None else list(trainable_variables)
    _note(drafts.current, optimizer)
    with updates.updating(
        drafts.current, optimizer, training.pairs_of(optimizer, grads, variables)
    ):
        return original(optimizer, grads, variables)


def _apply_gradients(
    drafts: Drafts, original: Function, optimizer: Any, /, *args: Any, **kwargs: Any
) -> Any:
    _note(drafts.current, optimizer)
    return steps.applying(drafts, original, optimizer, *args, **kwargs)


def watch(drafts: Drafts, keras: Any) -> Iterator[Change]:
    yield training.watch_function(drafts, keras, _training)
    yield Patch(tf.distribute.Strategy, "run", drafts.around(_running_replicas))
    yield Patch(keras.layers.Layer, "__call__", drafts.around(_calling_layer))
    yield Patch(keras.losses.Loss, "__call__", drafts.around(_calling_loss))
    if hasattr(keras.optimizers.Optimizer, "apply"):
        yield from training.watch_optimizers(drafts, keras, "apply", _apply)
        yield from training.watch_optimizers(drafts, keras, "scale_loss", _scaling)
    else:  # Keras 2
        yield from training.watch_optimizers(drafts, keras, "apply_gradients", _apply_gradients)
        yield from training.watch_optimizers(drafts, keras, "get_scaled_loss", _scaling)
