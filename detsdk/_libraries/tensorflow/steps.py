"""The steps of TensorFlow: with any optimizer or with none, eager, traced or in a session."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from detsdk._contracts.step_draft import Draft, Drafts, drafts_for
from detsdk._contracts.steps import StepListener, Steps
from detsdk._libraries.tensorflow import graph_notes, sessions, updates
from detsdk._libraries.tensorflow.updates import now
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch
from detsdk._python.wrappers import Function

tf = loaded("tensorflow")


class _Calls:
    """The patch of every traced function's call. It must see those that another patch answers."""

    def __init__(self, drafts: Drafts) -> None:
        functions = loaded("tensorflow.python.eager.polymorphic_function.concrete_function")
        self._place = functions.ConcreteFunction, "_call_flat", drafts.around(updates.calling)
        self._patch = Patch(*self._place)

    def entering_tape(self, drafts: Drafts, original: Function, tape: Any) -> Any:
        with drafts.current.guarded("the data"):
            if not updates.is_recording():
                now.data, now.models, now.waiting = (), (), frozenset()
            if graph_notes.is_tracing():  # the patch that is made last is the outermost
                self._patch.undo()
                self._patch = Patch(*self._place)
        return original(tape)

    def in_place(self) -> bool:
        return self._patch.in_place()

    def undo(self) -> None:
        self._patch.undo()


def _gradient(
    drafts: Drafts,
    original: Function,
    tape: Any,
    target: Any,
    sources: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    gradients = original(tape, target, sources, *args, **kwargs)
    with drafts.current.guarded("the data and the loss"):
        if sessions.is_building():
            sessions.note_loss(target)
        else:
            updates.after_gradient(drafts.current, target, sources, gradients)
    return gradients


def _graph_gradients(drafts: Drafts, original: Function, ys: Any, *args: Any, **kwargs: Any) -> Any:
    with drafts.current.guarded("the loss"):
        for each in tf.nest.flatten(ys) if sessions.is_building() else ():
            sessions.note_loss(each)
    return original(ys, *args, **kwargs)


def _read_v1_optimizer(draft: Draft, optimizer: Any) -> None:
    options = {name.lstrip("_"): value for name, value in vars(optimizer).items()}
    rate = options.get("learning_rate", options.get("lr"))
    if isinstance(rate, (int, float, tf.Variable)):
        draft.learning_rate = float(rate)
    if draft.is_first:
        draft.add_options("optimizer", options.items())


def applying(
    drafts: Drafts,
    original: Function,
    optimizer: Any,
    grads_and_vars: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Take the place of an optimizer's `apply_gradients`."""
    draft, pairs = drafts.current, list(grads_and_vars)
    if not all(isinstance(each, (tuple, list)) and len(each) == 2 for each in pairs):
        return original(optimizer, pairs, *args, **kwargs)  # it has its own word for that
    if isinstance(optimizer, tf.compat.v1.train.Optimizer):
        with draft.guarded("the learning rate"):
            updates.read_later(draft, _read_v1_optimizer, [optimizer])
    with updates.updating(draft, optimizer, pairs):
        result = original(optimizer, pairs, *args, **kwargs)
    with draft.guarded("some steps"):
        if sessions.is_building():
            sessions.note_update(result, [variable for _, variable in pairs])
    return result


def _next_batch(drafts: Drafts, original: Function, iterator: Any) -> Any:
    batch = original(iterator)
    if not tf.executing_eagerly():
        with drafts.current.guarded("the data"):
            if graph_notes.is_tracing():
                graph_notes.note_batch(tf.nest.flatten(batch, expand_composites=True))
    return batch


class TensorFlowSteps(Steps):
    """The training steps of TensorFlow."""

    def watch_steps(self, listener: StepListener) -> Iterator[Change]:
        drafts, python = drafts_for(listener), "tensorflow.python"
        yield (calls := _Calls(drafts))
        variable = loaded(f"{python}.ops.resource_variable_ops").ResourceVariable
        changes = "assign", "assign_add", "assign_sub", "scatter_add", "scatter_sub"
        hooks: list[tuple[object, str, Any]] = [
            (tf.GradientTape, "__enter__", calls.entering_tape),
            (tf.GradientTape, "gradient", _gradient),
            (tf.compat.v1.train.Optimizer, "apply_gradients", applying),
            (loaded(f"{python}.client.session").BaseSession, "run", sessions.running),
            (loaded(f"{python}.ops.gradients_util"), "_GradientsHelper", _graph_gradients),
            (
                loaded(f"{python}.data.ops.iterator_ops").OwnedIterator,
                "_next_internal",
                _next_batch,
            ),
            *((variable, name, updates.assigning) for name in changes),
        ]
        for owner, name, hook in hooks:
            yield Patch(owner, name, drafts.around(hook))
