"""The steps of Keras 2 and 3: in `fit`, in `train_on_batch`, and in a loop of the user's own."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from detsdk._contracts.step_draft import drafts_for
from detsdk._contracts.steps import Layers, StepListener, Steps
from detsdk._python.modules import loaded
from detsdk._python.patches import Change
from detsdk._python.wrappers import Function, around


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


class KerasSteps(Steps):
    """The training steps of Keras."""

    def watch_training(self, value: Any) -> AbstractContextManager[Layers] | None:
        is_layer = isinstance(value, loaded(self.library.module).layers.Layer)
        return _random_layers_in_training(value) if is_layer else None

    def watch_steps(self, listener: StepListener) -> Iterator[Change]:
        drafts, keras = drafts_for(listener), loaded(self.library.module)
        if (backend := keras.backend.backend()) == "tensorflow":
            from detsdk._libraries.keras.on_tensorflow import watch
        elif backend == "jax":
            from detsdk._libraries.keras.on_jax import watch
        elif backend == "torch":
            from detsdk._libraries.keras.on_torch import watch
        else:  # it cannot train
            return
        yield from watch(drafts, keras)
