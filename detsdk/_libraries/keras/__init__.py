"""Keras 2 and 3. Its own `set_random_seed` would rewind `random` and NumPy when run on import."""

from __future__ import annotations

import functools
import random
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from detsdk._config.settings import SEEDS, Settings
from detsdk._contracts.adapter import Adapter, BuildFacts, Layers, Saved, Unpacked
from detsdk._contracts.controls import Control, PatchControl, SeedControl, Undo, in_order
from detsdk._libraries.keras import fit
from detsdk._libraries.keras.generators import GLOBAL_GENERATOR, SeedGenerator, Seeds
from detsdk._libraries.python.generators import GLOBAL as PYTHON
from detsdk._python.modules import loaded
from detsdk._random.managed import ManagedGenerator

if TYPE_CHECKING:
    from pathlib import Path

_SEED = "global_random_seed"


class Keras(Adapter):
    seeds_each_thread = True

    variables = ("KERAS_BACKEND", "TF_USE_LEGACY_KERAS")

    def __init__(self, module: str) -> None:
        self._module = module
        self._seeds = self.stream = Seeds(module)

    def controls(self, settings: Settings) -> list[Control]:
        summary = "Keras's own part of `keras.utils.set_random_seed`"
        name, seed = f"{self._module}.seed", settings.seed
        save, stream = self.save_random, self._seeds
        controls: list[Control] = [
            SeedControl(
                name, summary, seed, put=self._put, holds=self._holds, save=save, stream=stream
            )
        ]
        if self._module == "keras":
            summary = "after `restore()`, has `fit` go on as the unbroken one would"
            controls.append(PatchControl(fit.NAME, summary, fit.patch, group=SEEDS))
        return controls

    def _put(self, seed: int) -> None:
        self._seeds.restart(seed)
        if not self._seeds.is_keras_2():
            self._seeds.global_state().set_global_attribute(_SEED, seed)

    def _holds(self, seed: int) -> bool:
        """Draw as a new layer would, so that a release which draws elsewhere is noticed."""
        restore, restore_python = self.save_random(), PYTHON.saved()
        try:
            random.seed(seed)
            PYTHON.set_explicit(False)
            if self._seeds.is_keras_2():
                drawn = self._seeds.internal("utils.tf_utils").get_random_seed()
            else:
                drawn = self._seeds.internal("random.seed_generator").make_default_seed()
        finally:
            restore()
            restore_python()
        return bool(drawn == random.Random(seed).randint(1, 10**9))

    def read_build(self, folder: Path) -> BuildFacts:
        if (folder / "src/backend.py").exists():
            return {"backend": "tensorflow"}
        version = (folder / "src/version.py").read_text()
        return {} if re.search(r'__version__ = "3', version) else {"backend": "tensorflow"}

    def inspect_build(self) -> BuildFacts:
        return {"backend": loaded(self._module).backend.backend()}

    def save_random(self) -> Undo:
        if self._seeds.is_keras_2():
            backend = self._seeds.internal("backend")
            holder = backend._SEED_GENERATOR
            generator = getattr(holder, "generator", None)
            undos: list[Any] = [functools.partial(setattr, backend, "_SEED_GENERATOR", holder)]
            undos.append(generator and functools.partial(generator.setstate, generator.getstate()))
        else:
            state = self._seeds.global_state()
            saved = {name: state.get_global_attribute(name) for name in (_SEED, GLOBAL_GENERATOR)}
            undos = [functools.partial(state.set_global_attribute, *item) for item in saved.items()]
            undos.append(self.save_generator(saved[GLOBAL_GENERATOR]))
        return in_order(undos)

    def save_generator(self, value: Any) -> Undo | None:
        keras = loaded(self._module)
        if self._seeds.is_keras_2():
            return None
        if isinstance(value, keras.random.SeedGenerator):
            variables = [value.state]
        elif isinstance(value, keras.layers.Layer):
            variables = [v for v in value.variables if v.name == "seed_generator_state"]
        else:
            return None
        return in_order([_save_variable(variable).restore for variable in variables])

    def as_stream(self, value: object, name: str) -> ManagedGenerator | None:
        is_ours = not self._seeds.is_keras_2() and isinstance(
            value, loaded(self._module).random.SeedGenerator
        )
        return SeedGenerator(name, value) if is_ours else None

    def weights(self, model: Any) -> Mapping[str, object] | None:
        if not isinstance(model, loaded(self._module).layers.Layer):
            return None
        # Numbered, because a rank that has built another model before names its layers otherwise.
        return {f"{n} {each.name}": each.numpy() for n, each in enumerate(model.trainable_weights)}

    def buffers(self, model: Any) -> Mapping[str, object] | None:
        if not isinstance(model, loaded(self._module).layers.Layer):
            return None
        frozen = enumerate(model.non_trainable_weights)
        return {f"{n} {each.name}": each.numpy() for n, each in frozen}

    def _is_variable(self, value: object) -> bool:
        return isinstance(value, getattr(loaded(self._module), "Variable", ()))

    def unpack(self, value: Any) -> Unpacked | None:
        return {"": value.value} if self._is_variable(value) else None

    def can_save(self, value: object) -> bool:
        optimizers = loaded(self._module).optimizers
        legacy = getattr(getattr(optimizers, "legacy", None), "Optimizer", ())  # Keras 2
        return self._is_variable(value) or isinstance(value, (optimizers.Optimizer, legacy))

    def save_value(self, value: Any) -> Saved:
        return _save_variable(value) if self._is_variable(value) else _save_optimizer(value)

    def watch_training(self, value: Any) -> AbstractContextManager[Layers] | None:
        is_layer = isinstance(value, loaded(self._module).layers.Layer)
        return _random_layers_in_training(value) if is_layer else None


def _save_variable(variable: Any) -> Saved:
    return Saved.through_numpy(lambda: loaded("numpy").asarray(variable.numpy()), variable.assign)


def _save_optimizer(optimizer: Any) -> Saved:
    def variables() -> list[Any]:
        found = optimizer.variables
        return list(found() if callable(found) else found)  # a method in Keras 2

    saved = [_save_variable(variable) for variable in variables()]

    def restore() -> bool:
        if len(variables()) != len(saved):
            raise TypeError("the first run built it; take one step before verify()")
        return sum(each.restore() for each in saved) > 0

    return Saved(restore)


@contextmanager
def _random_layers_in_training(model: Any) -> Iterator[Layers]:
    """In Keras, training mode is an argument of each call."""
    names: Layers = {}

    def watched(layer: Any) -> Any:
        call = layer.call

        @functools.wraps(call)
        def watched_call(*args: Any, **kwargs: Any) -> Any:
            if kwargs.get("training") is True:
                names[id(layer)] = f"{layer.name} ({type(layer).__name__})"
            return call(*args, **kwargs)

        return watched_call

    with ExitStack() as stack:
        for layer in model._flatten_layers():
            is_random = hasattr(layer, "seed_generator") or hasattr(layer, "_random_generator")
            if is_random and "call" not in vars(layer):
                vars(layer)["call"] = watched(layer)  # setattr would track it as state
                stack.callback(vars(layer).pop, "call")
        yield names


ADAPTER = Keras("keras")
