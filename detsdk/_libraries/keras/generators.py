"""Keras's generators, in children and in snapshots. Its checkpoints leave them out."""

from __future__ import annotations

import functools
import gc
import random
import re
from importlib import import_module
from typing import Any

from detsdk._contracts import Library
from detsdk._contracts.controls import Undo, in_order
from detsdk._contracts.generators import Generators
from detsdk._libraries.keras import fit
from detsdk._libraries.keras.arrays import save_variable
from detsdk._libraries.python.generators import GLOBAL as PYTHON
from detsdk._python import thread_basics
from detsdk._python.modules import is_loaded, loaded
from detsdk._python.objects import instances_of
from detsdk._random import lock_state
from detsdk._random.keys import Key
from detsdk._random.managed import ManagedGenerator, digest_of_words
from detsdk.errors import Message

GLOBAL_SEED, GLOBAL_GENERATOR = "global_random_seed", "global_seed_generator"


class _UnlessReseeded:
    """Keras 2's generator until the program seeds `random`, from which Keras then draws."""

    def __init__(self, seed: int) -> None:
        self._generator = random.Random(seed)

    def __get__(self, instance: object, owner: type) -> random.Random | None:
        return None if PYTHON.is_user_seeded() else self._generator


class SeedGenerator(ManagedGenerator):
    """A handle on one `keras.random.SeedGenerator`."""

    def __init__(self, name: str, generator: Any) -> None:
        super().__init__(name)
        self._generator = generator
        self.set_user_seeded(generator._initial_seed is not None)

    def reseed(self, key: Key) -> None:
        self.set_state([key.seed32(self.name) >> 1, 0])

    def get_state(self) -> Any:
        return self._generator.state.numpy().tolist()

    def set_state(self, state: Any) -> None:
        variable = self._generator.state
        variable.assign(loaded("numpy").array(state, variable.dtype))


class Seeds(ManagedGenerator):
    """Keras 2's one generator; or Keras 3's global one, with that of every live layer."""

    def internal(self, name: str) -> Any:
        has_src = is_loaded(f"{self.name}.src")  # from Keras 2.13
        return import_module(f"{self.name}{'.src' if has_src else ''}.{name}")

    def is_keras_2(self) -> bool:
        return hasattr(self.internal("backend"), "_SEED_GENERATOR")

    def global_state(self) -> Any:
        return self.internal("backend.common.global_state")

    def restart(self, seed: int) -> None:
        if self.is_keras_2():
            # Keras keeps one generator a thread; a class attribute shows through in all of them.
            attributes = {"generator": _UnlessReseeded(seed)}
            shared = type("SeedGenerator", (thread_basics.local,), attributes)
            self.internal("backend")._SEED_GENERATOR = shared()
        else:  # Keras 3 makes its generator, and each layer's, from `random`
            self.global_state().set_global_attribute(GLOBAL_GENERATOR, None)

    def save(self) -> Undo:
        """Return what puts the global seed and generator back, without those of the layers."""
        if self.is_keras_2():
            backend = self.internal("backend")
            generator = getattr(backend._SEED_GENERATOR, "generator", None)
            undo = functools.partial(setattr, backend, "_SEED_GENERATOR", backend._SEED_GENERATOR)
            rewind = generator and functools.partial(generator.setstate, generator.getstate())
            return in_order([undo, rewind])
        state = self.global_state()
        saved = {name: state.get_global_attribute(name) for name in (GLOBAL_SEED, GLOBAL_GENERATOR)}
        undos = [functools.partial(state.set_global_attribute, *item) for item in saved.items()]
        shared = saved[GLOBAL_GENERATOR]
        return in_order([*undos, shared and save_variable(shared.state).restore])

    def reseed(self, key: Key) -> None:
        self.restart(key.seed128(self.name))

    def is_user_seeded(self) -> bool:
        return PYTHON.is_user_seeded()

    def position(self) -> str:
        return PYTHON.position()

    def state_digest(self) -> int | None:
        """The global one alone. A step adds those of its model's layers, which need no search."""
        if self.is_keras_2():
            state = self.get_state()
            return None if state is None else digest_of_words(state[1])
        shared = self.global_state().get_global_attribute(GLOBAL_GENERATOR)
        return (
            None if shared is None else digest_of_words((), SeedGenerator("", shared).get_state())
        )

    def _of_layers(self, shared: object) -> list[SeedGenerator]:
        kind = loaded(self.name).random.SeedGenerator
        gc.collect()  # a discarded model is a cycle
        found = [each for each in instances_of(kind) if each is not shared]
        found.sort(key=lambda each: int(re.sub(r"\D", "", each.name) or 0))  # as they were made
        return [SeedGenerator("", each) for each in found if hasattr(each, "state")]

    def get_state(self) -> Any:
        if self.is_keras_2():
            generator = getattr(self.internal("backend")._SEED_GENERATOR, "generator", None)
            return generator and generator.getstate()
        shared = self.global_state().get_global_attribute(GLOBAL_GENERATOR)
        fit.fetch_variables()
        layers = [each.get_state() for each in self._of_layers(shared)]
        return shared and SeedGenerator("", shared).get_state(), layers, fit.get_state()

    def set_state(self, state: Any) -> None:
        if self.is_keras_2():
            if state is not None:
                generator = self.internal("backend")._SEED_GENERATOR.generator = random.Random(0)
                generator.setstate(state)
            return
        shared = self.global_state().get_global_attribute(GLOBAL_GENERATOR)
        _restore_layers(state[1], self._of_layers(shared))
        fit.set_state(state[2])
        if state[0] is None:
            shared = None
        else:
            shared = shared or loaded(self.name).random.SeedGenerator(0)
            SeedGenerator("", shared).set_state(state[0])
        self.global_state().set_global_attribute(GLOBAL_GENERATOR, shared)


def _restore_layers(states: list[list[int]], generators: list[SeedGenerator]) -> None:
    """Match states to generators by seed, as a rebuilt model allows, or else by order."""
    free = [(each.get_state()[0], each) for each in generators]
    homeless = []
    for state in states:
        match = next((pair for pair in free if pair[0] == state[0]), None)
        if match is None:
            homeless.append(state)
        else:
            free.remove(match)
            match[1].set_state(state)
    if len(homeless) == len(free):
        for state, (_, generator) in zip(homeless, free):
            generator.set_state(state)
    elif homeless:
        lock_state.warn_once(
            Message(
                f"restore() found no Keras layer for {len(homeless)} of the snapshot's "
                f"{len(states)} seed generators. Build or load the same models before you call it.",
                code="state-not-restored",
            )
        )


class KerasGenerators(Generators):
    """The generators of Keras."""

    seeds_each_thread = True

    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self._seeds = self.global_generator = Seeds(library.module)

    def save_random(self) -> Undo:
        return self._seeds.save()

    def save_generator(self, value: Any) -> Undo | None:
        keras = loaded(self.library.module)
        if self._seeds.is_keras_2():
            return None
        if isinstance(value, keras.random.SeedGenerator):
            variables = [value.state]
        elif isinstance(value, keras.layers.Layer):
            variables = [v for v in value.variables if v.name == "seed_generator_state"]
        else:
            return None
        return in_order([save_variable(variable).restore for variable in variables])

    def as_managed(self, value: object, name: str) -> ManagedGenerator | None:
        if self._seeds.is_keras_2():
            return None
        is_ours = isinstance(value, loaded(self.library.module).random.SeedGenerator)
        return SeedGenerator(name, value) if is_ours else None
