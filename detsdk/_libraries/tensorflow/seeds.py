"""TensorFlow's three sources of random numbers: the global seed, graphs, the global generator."""

from __future__ import annotations

import functools
import itertools
import random
import sys
import weakref
from collections.abc import Callable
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
from detsdk._python.modules import loaded
from detsdk._python.patches import Patch
from detsdk._random import managed, scopes
from detsdk._random.keys import derive_seed

_MAX_INT32 = 2**31 - 1  # TensorFlow reduces seeds modulo this
_GRAPH_SEEDS = "tensorflow.graph-seeds"
_GENERATORS = "tensorflow.generators"


def _tf() -> Any:
    return loaded("tensorflow")


def save_streams() -> Undo:
    context, generator = eager.context(), stateful_ops().global_generator
    seed = context._seed
    op_seeds = None if seed is None else context._rng.getstate()
    state = generator.state.numpy() if generator is not None and _tf().executing_eagerly() else None

    def restore() -> None:
        context._seed = seed
        if op_seeds is not None:
            context._rng.setstate(op_seeds)
        if state is not None:
            generator.reset(state)

    return restore


def replay_streams() -> Undo:
    restore, context = save_streams(), eager.context()
    # A borrowed seed makes an unseeded process repeat as well; save_streams() takes it back.
    seed = 0 if context._seed is None else context._seed

    def replay() -> None:
        restore_mark = managed.saved_explicit(GLOBAL)
        context._set_global_seed(seed)  # also restarts the counters inside random kernels
        restore_mark()
        restore()
        context._seed = seed

    return replay


def _save_global_seed() -> Undo:
    restore, had_run = save_streams(), eager.has_run()
    graph = None if _tf().executing_eagerly() else _tf().compat.v1.get_default_graph()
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
    tf = _tf()
    with tf.init_scope():
        if tf.executing_eagerly():
            return eager.context()._seed is not None and GLOBAL.is_explicit()
        seed = tf.compat.v1.get_default_graph().seed
    return seed is not None and not isinstance(seed, _Supplied) and seed != eager.context()._seed


def _patch_op_seeds() -> Patch:
    tf, random_seed = _tf(), loaded("tensorflow.python.framework.random_seed")
    default_seed, truncate = random_seed.DEFAULT_GRAPH_SEED, random_seed._truncate_seed
    system = random.SystemRandom()

    def wrap(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @functools.wraps(original)
        def get_seed(op_seed: Any) -> Any:
            is_eager = tf.executing_eagerly()
            seed = eager.context()._seed if is_eager else tf.compat.v1.get_default_graph().seed
            if op_seed is None and seed is None:  # op determinism would raise
                return system.randrange(1, _MAX_INT32), system.randrange(1, _MAX_INT32)
            if op_seed is not None and isinstance(seed, _Supplied):
                return default_seed, truncate(op_seed)  # as if the graph had no seed
            return original(op_seed)

        return get_seed

    return Patch(random_seed, "get_seed", wrap)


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
    """An Estimator builds a graph for each call and sets its seed to None, so it is covered too."""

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

        self._patches = [Patch(_tf().Graph, "seed", supply_seed), _patch_op_seeds()]
        return self._undo_patches


class GlobalGenerator(_Patching):
    """Made on first use: making it runs an operation, which fixes TensorFlow's configuration."""

    def apply(self) -> Undo:
        tf, stateful = _tf(), stateful_ops()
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

        def make_when_needed(original: Callable[[], Any]) -> Callable[[], Any]:
            @functools.wraps(original)
            def get_global_generator() -> Any:
                if stateful.global_generator is None:
                    with tf.init_scope():
                        tf.random.set_global_generator(adopt(None))
                return original()

            return get_global_generator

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
            stream=GLOBAL,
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
        undos.append(generators.patch_with_real_entropy().undo)
    return undos
