"""The steps of Keras 2 and 3: in `fit`, in `train_on_batch`, and in a loop of the user's own."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from detsdk._contracts.steps import Layers, Step, StepListener, Steps
from detsdk._python import thread_basics
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch
from detsdk._python.wrappers import Function, after, around


@contextmanager
def _random_layers_in_training(model: Any) -> Iterator[Layers]:
    """Collect the random layers that are called with `training=True`."""
    names: Layers = {}

    def watched(layer: Any, call: Function, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("training") is True:
            names[id(layer)] = f"{layer.name} ({type(layer).__name__})"
        return call(*args, **kwargs)

    with ExitStack() as stack:
        for layer in model._flatten_layers():
            is_random = hasattr(layer, "seed_generator") or hasattr(layer, "_random_generator")
            if is_random and "call" not in vars(layer):
                # setattr would track it as state.
                vars(layer)["call"] = around(functools.partial(watched, layer))(layer.call)
                stack.callback(vars(layer).pop, "call")
        yield names


class _State(thread_basics.local):
    #: While Keras runs the loop, it says when a step is over.
    is_keras_looping = False
    #: What the `tf.function` that is being traced will update.
    traced: Sequence[Any] = ()


_state = _State()
_updated_by: weakref.WeakKeyDictionary[Any, Sequence[Any]] = weakref.WeakKeyDictionary()


@around
def _looping(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    was_looping, _state.is_keras_looping = _state.is_keras_looping, True
    try:
        return original(*args, **kwargs)
    finally:
        _state.is_keras_looping = was_looping


def _variables_of(optimizer: Any) -> Sequence[Any]:
    return _updated_by.get(optimizer) or optimizer._trainable_variables


@around
def _noting_variables(
    original: Function, self: Any, grads_and_vars: Any, *args: Any, **kwargs: Any
) -> Any:
    pairs = list(grads_and_vars)
    _updated_by[self] = [variable for _, variable in pairs]
    return original(self, pairs, *args, **kwargs)


def _after_function(on_step: Function, function: Any) -> None:
    if _state.is_keras_looping or not loaded("tensorflow").executing_eagerly():
        return
    if _state.traced:  # a first call traces twice
        _updated_by[function] = list({id(each): each for each in _state.traced}.values())
        _state.traced = ()
    if weights := _updated_by.get(function):
        on_step(weights)


class KerasSteps(Steps):
    """The training steps of Keras."""

    def watch_training(self, value: Any) -> AbstractContextManager[Layers] | None:
        is_layer = isinstance(value, loaded(self.library.module).layers.Layer)
        return _random_layers_in_training(value) if is_layer else None

    def watch_steps(self, listener: StepListener) -> Iterator[Change]:
        def on_step(weights: Sequence[Any]) -> None:
            listener.on_step(Step({"weights": listener.digests_of(list(weights))}, weights=weights))

        keras = loaded(self.library.module)
        is_on_tensorflow = keras.backend.backend() == "tensorflow"

        def after_batch(model: Any) -> None:
            reader = keras.callbacks.Callback()
            reader.set_model(model)  # its `model` fetches the weights that JAX keeps elsewhere
            on_step(reader.model.weights)

        def after_apply(optimizer: Any) -> None:
            if _state.is_keras_looping:
                return
            if is_on_tensorflow and not loaded("tensorflow").executing_eagerly():
                _state.traced = [*_state.traced, *_variables_of(optimizer)]
            else:
                on_step(_variables_of(optimizer))

        yield Patch(keras.Model, "fit", _looping)
        yield Patch(keras.Model, "train_on_batch", _looping)
        yield Patch(keras.Model, "train_on_batch", after(after_batch))
        after_callbacks = after(lambda callbacks: after_batch(callbacks.model))
        yield Patch(keras.callbacks.CallbackList, "on_train_batch_end", after_callbacks)
        optimizer = keras.optimizers.Optimizer
        if hasattr(optimizer, "apply"):
            yield Patch(optimizer, "apply", after(after_apply))
        else:  # Keras 2
            yield Patch(optimizer, "apply_gradients", _noting_variables)
            yield Patch(optimizer, "apply_gradients", after(after_apply))
        if is_on_tensorflow:
            after_call = after(functools.partial(_after_function, on_step))
            yield Patch(loaded("tensorflow").__internal__.function.Function, "__call__", after_call)
