"""The steps of Keras on JAX."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from detsdk._contracts.step_draft import Batch, Draft, Drafts
from detsdk._libraries.jax import calls, marks, updates
from detsdk._libraries.keras import training
from detsdk._libraries.keras.parts import ValueOf, name_of, value_of
from detsdk._libraries.keras.training import FUNCTION
from detsdk._python import thread_basics
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch
from detsdk._python.wrappers import Function, around

jax = loaded("jax")
_LOSS = "detsdk_loss"


class _Step(thread_basics.local):
    #: The trace of the running `train_step`, and the loss that it has handed to its metric.
    trace: Any = None
    loss: Any = None


_now = _Step()


def _reader(model: Any, state: Sequence[Any]) -> ValueOf:
    """While it trains, a model has handed its values over to the state."""
    slots = getattr(model.optimizer, "variables", ())
    variables = model.trainable_variables, model.non_trainable_variables, slots
    values = {id(v): each for own, part in zip(variables, state) for v, each in zip(own, part)}
    return lambda variable: values[id(variable)]


def _split(model: Any, given: Any) -> list[Any]:
    """The batches in what Keras's iterator gives: one, a list, or a stack for one `scan`."""
    if model.steps_per_execution == 1:
        return [given]
    if isinstance(given, list):
        return given
    if not hasattr(loaded("keras.src.backend.jax.trainer"), "_build_multi_step_scan"):
        return [given]
    rows = jax.tree.map(np.asarray, given)
    count = len(jax.tree.leaves(rows)[0])
    return [jax.tree.map(operator.itemgetter(n), rows) for n in range(count)]


def _training(draft: Draft, model: Any, function: Function, state: Any, iterator: Any) -> Any:
    batches: list[Batch] = []

    def note(given: Any) -> Any:
        with draft.guarded("the data"):
            batches.extend(training.batch_of(draft, each) for each in _split(model, given))
        return given

    given = map(note, iterator) if isinstance(iterator, Iterator) else note(iterator)
    _now.loss, before = None, _reader(model, state) if draft.is_first else value_of
    logs, state = training.held(draft, model, before, function, state, given)
    *inner, last = batches or [Batch()]
    with draft.guarded("the loss"):
        losses = [] if _now.loss is None else [_now.loss]
        draft.add_batch(draft.batch(last.data, losses, updates.mean_of))
        updates.set_rank(draft)
    training.read_model(draft, model, _reader(model, state))
    draft.finish(len(inner) + 1, inner)
    return logs, state


def _trace() -> Any:
    return loaded("jax._src.core").trace_ctx.trace


@around
def _averaging(original: Function, metric: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
    # A value of an inner trace, as of a gradient's, may not leave it.
    if _now.trace is not None and metric.name == "loss" and _now.trace is _trace():
        _now.loss = values if getattr(values, "shape", None) == () else None
    return original(metric, values, *args, **kwargs)


@around
def _without_loss(function: Function, /, *args: Any) -> Any:
    logs, state = function(*args)
    _now.loss = logs.pop(_LOSS, None) if isinstance(logs, dict) else None
    return logs, state


def _making_function(
    drafts: Drafts, original: Function, model: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Have the jitted step return its loss too. Its logs hold only the mean of the epoch."""

    def step(train_step: Function, state: Any, data: Any) -> Any:
        _now.loss = None
        with drafts.current.guarded("the loss"):
            _now.trace = _trace()
        try:
            logs, state = train_step(state, data)
        finally:
            loss, _now.loss, _now.trace = _now.loss, None, None
        return {**logs, _LOSS: loss} if isinstance(logs, dict) and loss is not None else logs, state

    own = vars(model)
    earlier = own.get(FUNCTION)
    if "train_step" in own:
        return original(model, *args, **kwargs)
    own["train_step"] = around(step)(model.train_step)
    try:
        result = original(model, *args, **kwargs)
    finally:
        del own["train_step"]
    if own.get(FUNCTION) is not earlier:
        own[FUNCTION] = _without_loss(own[FUNCTION])
    return result


def _stateless_apply(
    drafts: Drafts,
    original: Function,
    optimizer: Any,
    optimizer_variables: Any,
    grads: Any,
    trainable_variables: Any,
) -> Any:
    def named(values: Any) -> updates.Leaves:
        own = (each if isinstance(each, jax.Array) else each.value for each in values)
        return list(zip(map(name_of, optimizer._trainable_variables), own))

    with (draft := drafts.current).guarded("the gradients"):
        if not updates.is_traced():
            updates.add_gradients(draft, named(grads))
        elif not (draft.is_held or draft.is_updating):
            marks.mark("gradients", named(grads))
            marks.mark("state", updates.leaves_of(optimizer_variables))
    with updates.applying(draft, lambda: named(trainable_variables)) as after:
        result = original(optimizer, optimizer_variables, grads, trainable_variables)
        after.append(lambda: named(result[0]))
    return result


def _apply(
    drafts: Drafts, original: Function, optimizer: Any, grads: Any, trainable_variables: Any = None
) -> Any:
    variables = None if trainable_variables is None else list(trainable_variables)
    draft, pairs, before = drafts.current, training.pairs_of(optimizer, grads, variables), []
    with draft.guarded("the gradients"):
        if not (updates.is_traced() or draft.is_updating):
            before = [(name_of(each), each.value) for _, each in pairs]
            updates.add_gradients(draft, [(name_of(v), e) for e, v in pairs if e is not None])
    with updates.applying(draft, lambda: before) as after:
        after.append(lambda: [(name_of(each), each.value) for _, each in pairs])
        return original(optimizer, grads, variables)


def watch(drafts: Drafts, keras: Any) -> Iterator[Change]:
    yield training.watch_function(drafts, keras, _training)
    yield Patch(keras.Model, "make_train_function", drafts.around(_making_function))
    yield Patch(keras.metrics.Mean, "update_state", _averaging)
    yield from training.watch_optimizers(drafts, keras, "stateless_apply", _stateless_apply)
    yield from training.watch_optimizers(drafts, keras, "apply", _apply)
    yield from updates.watch(drafts)
    yield from calls.watch(drafts)
