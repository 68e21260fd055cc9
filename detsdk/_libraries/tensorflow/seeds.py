"""TensorFlow's three sources of random numbers: the global seed, graphs, the global generator."""

from __future__ import annotations

import itertools
import random
import sys
import weakref
from typing import Any

from detsdk._config.settings import SEEDS, Settings
from detsdk._contracts.controls import (
    WRAPPER_REPLACED,
    Control,
    ControlStatus,
    IrreversibleError,
    PatchControl,
    SeedControl,
    Undo,
)
from detsdk._libraries.tensorflow import eager, generators
from detsdk._libraries.tensorflow.generators import GLOBAL, GLOBAL_GENERATOR, origin, stateful_ops
from detsdk._python.modules import LazyModule, loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around
from detsdk._random import scopes
from detsdk._random.keys import derive_seed

tf = LazyModule("tensorflow")
_MAX_INT32 = 2**31 - 1  # TensorFlow reduces seeds modulo this
_GRAPH_SEEDS = "tensorflow.graph-seeds"
_GENERATORS = "tensorflow.generators"


def _save_global_seed() -> Undo:
    restore, had_run = generators.save_globals(), eager.has_run()
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    graph_seed = graph and graph._seed

    def undo() -> None:
        restore()
        if graph:
            graph.seed = graph_seed
        if had_run:
            kept = "random ops with a seed of their own, and those in a tf.function, have restarted"
            raise IrreversibleError(kept, quiet=True)

    return undo


class _Supplied(int):
    """A graph's seed that the lock chose. Functions traced in the graph inherit the mark."""


def is_programs_own() -> bool:
    """Whether the seed in force is one that the program has set."""
    with tf.init_scope():
        if tf.executing_eagerly():
            return eager.context()._seed is not None and GLOBAL.is_user_seeded()
        seed = tf.compat.v1.get_default_graph().seed
    return seed is not None and not isinstance(seed, _Supplied) and seed != eager.context()._seed


def _patch_op_seeds() -> Patch:
    random_seed = loaded("tensorflow.python.framework.random_seed")
    default_seed, truncate = random_seed.DEFAULT_GRAPH_SEED, random_seed._truncate_seed
    system = random.SystemRandom()

    def get_seed(original: Function, op_seed: Any) -> Any:
        is_eager = tf.executing_eagerly()
        seed = eager.context()._seed if is_eager else tf.compat.v1.get_default_graph().seed
        if op_seed is None and seed is None:  # op determinism would raise
            return system.randrange(1, _MAX_INT32), system.randrange(1, _MAX_INT32)
        if op_seed is not None and isinstance(seed, _Supplied):
            return default_seed, truncate(op_seed)  # as if the graph had no seed
        return original(op_seed)

    return Patch(random_seed, "get_seed", around(get_seed))


class _Patching(Control):
    def __init__(self, name: str, seed: int) -> None:
        super().__init__(name)
        self._seed = seed
        self._patches: list[Patch] = []

    def _undo_patches(self) -> None:
        for patch in reversed(self._patches):
            patch.undo()

    def read(self) -> ControlStatus:
        if self._patches and all(patch.in_place() for patch in self._patches):
            return ControlStatus("applied", f"derived from {self._seed}")
        return WRAPPER_REPLACED


class GraphSeeds(_Patching):
    """A seed for each graph without one, such as those that an Estimator builds for each call."""

    def apply(self) -> Undo:
        supplied: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        numbers = itertools.count()

        def next_seed() -> int:
            process = scopes.root()
            number = process.count("graph") if process else next(numbers)
            return derive_seed(origin(self._seed), self.name, number, below=_MAX_INT32)

        def supply_seed(original: property) -> property:
            def seed(graph: Any) -> Any:
                if (own := original.__get__(graph)) is not None:
                    return own
                if graph not in supplied:  # each its own, or an ensemble's members would be equal
                    supplied[graph] = _Supplied(next_seed())
                return supplied[graph]

            return original.getter(seed)

        self._patches = [Patch(tf.Graph, "seed", supply_seed), _patch_op_seeds()]
        return self._undo_patches


class GlobalGenerator(_Patching):
    """The global generator, made on first use: that runs an op, which fixes the configuration."""

    def apply(self) -> Undo:
        stateful = stateful_ops()
        before, was_ours = stateful.global_generator, (GLOBAL.generator, GLOBAL.generator_seed)

        def adopt(generator: Any) -> Any:
            GLOBAL.generator_seed = generators.generator_seed(origin(self._seed))
            if generator is None:
                generator = tf.random.Generator.from_seed(GLOBAL.generator_seed)
            else:  # in place: traced functions hold its variable
                generator.reset_from_seed(GLOBAL.generator_seed)
            GLOBAL.generator = generator
            return generator

        if before is not None:
            with tf.init_scope():
                state = before.state.read_value()
                adopt(before)

        @around
        def make_when_needed(original: Function) -> Any:
            if stateful.global_generator is None:
                with tf.init_scope():
                    tf.random.set_global_generator(adopt(None))
            return original()

        name = "get_global_generator"
        modules = [m for key, m in list(sys.modules.items()) if key.startswith("tensorflow.")]
        owners = {id(module): module for module in modules if module and name in vars(module)}
        self._patches = [Patch(owner, name, make_when_needed) for owner in owners.values()]

        def undo() -> None:
            self._undo_patches()
            stateful.global_generator = before
            GLOBAL.generator, GLOBAL.generator_seed = was_ours
            if before is not None:
                before.reset(state)

        return undo


def controls(seed: int) -> list[Control]:
    return [
        SeedControl(
            "tensorflow.seed",
            seed,
            put=generators.set_global_seed,
            holds=lambda seed: bool(eager.context()._seed == seed),
            save=_save_global_seed,
            generator=GLOBAL,
        ),
        GraphSeeds(_GRAPH_SEEDS, seed),
        GlobalGenerator(GLOBAL_GENERATOR, seed),
        PatchControl(_GENERATORS, generators.patch_entropy),
    ]


def stand_in_for_skipped(settings: Settings) -> list[Undo]:
    """Seed from the system whatever the lock skips and the program has not seeded."""
    undos: list[Undo] = []
    if settings.skips(_GRAPH_SEEDS, SEEDS):  # else that control makes this patch
        undos.append(_patch_op_seeds().undo)
    if settings.skips(GLOBAL_GENERATOR, SEEDS) and stateful_ops().global_generator is None:
        seed = random.SystemRandom().getrandbits(64)
        undos.append(GlobalGenerator(GLOBAL_GENERATOR, seed).apply())
    if settings.skips(_GENERATORS, SEEDS):
        undos.append(generators.patch_entropy(derives=False)[0].undo)
    return undos
