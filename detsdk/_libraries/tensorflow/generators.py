"""TensorFlow's global seed and its `tf.random.Generator` objects, in children and in snapshots."""

from __future__ import annotations

import functools
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from detsdk._contracts.controls import Undo
from detsdk._contracts.generators import Generators
from detsdk._libraries.tensorflow import eager, resuming, unsaved
from detsdk._python import is_named_by_user
from detsdk._python.modules import LazyModule, loaded
from detsdk._python.patches import Patch
from detsdk._random import managed, scopes, unseeded
from detsdk._random.keys import Key, derive_seed
from detsdk._random.managed import ManagedGenerator

tf = LazyModule("tensorflow")
GLOBAL_GENERATOR = "tensorflow.global-generator"


def stateful_ops() -> Any:
    return loaded("tensorflow.python.ops.stateful_random_ops")


def set_global_seed(seed: int) -> None:
    tf.random.set_seed(seed)
    if not tf.executing_eagerly():  # then the line above has seeded only the current graph
        eager.context()._set_global_seed(seed)


def origin(seed: int) -> int | str:
    """What derived seeds start from: a child's key, or else the plain seed."""
    process = scopes.root()
    return str(process.key) if process and process.key else seed


def generator_seed(start: int | str) -> int:
    return derive_seed(start, GLOBAL_GENERATOR, below=2**63)


class Instance(ManagedGenerator):
    """A handle on one `tf.random.Generator`."""

    def __init__(self, name: str, generator: Any) -> None:
        super().__init__(name)
        self._generator = generator
        self.set_user_seeded(not unseeded.is_tracked(generator))

    def reseed(self, key: Key) -> None:
        if not GLOBAL.is_forked:
            with tf.init_scope():
                self._generator.reset_from_seed(_state_from(key, self.name))

    def get_state(self) -> Any:
        with tf.init_scope():
            return self._generator.state.numpy()

    def set_state(self, state: Any) -> None:
        with tf.init_scope():
            self._generator.reset(state)


def _state_from(key: Key, label: str) -> int:
    """Return a seed that sets all of Philox's state: a counter of 128 bits, then a key of 64."""
    return key.seed128(f"{label} key") << 128 | key.seed128(label)


class _Global(ManagedGenerator):
    #: Whether this is a fork of a TensorFlow that has run, where any call into it can hang.
    is_forked = False
    #: The global generator, as long as it is the lock's, and the seed that it started from.
    generator: Any = None
    generator_seed = 0
    _op_seeds: object = None
    #: What the last `load` has replaced in the datasets and functions.
    _before_load: Sequence[dict[str, Any] | None] = ()

    def reseed(self, key: Key) -> None:
        seed = key.seed32(self.name)
        if self.is_forked:
            eager.context()._seed, eager.context()._rng = seed, random.Random(seed)
            return
        set_global_seed(seed)
        self._restart_generator(generator_seed(str(key)))

    def _restart_generator(self, seed: int) -> None:
        if self.generator is not None and self.generator is stateful_ops().global_generator:
            self.generator_seed = seed
            with tf.init_scope():
                self.generator.reset_from_seed(seed)

    def get_state(self) -> Any:
        context, generator = eager.context(), stateful_ops().global_generator
        op_seeds = None if context._seed is None else context._rng.getstate()
        has_generator = generator is not None and not self.is_forked
        state = Instance("", generator).get_state() if has_generator else None
        return context._seed, op_seeds, state

    def state_digest(self) -> int:
        seed, op_seeds, generator = self.get_state()
        words = () if op_seeds is None else op_seeds[1]
        return managed.digest_of_words(
            words, str(seed), None if generator is None else generator.tolist()
        )

    def set_state(self, state: Any) -> None:
        seed, op_seeds, generator = state
        eager.context()._set_global_seed(seed)  # also restarts the counters inside random kernels
        if op_seeds is not None:
            eager.context()._rng.setstate(op_seeds)
        if generator is None:
            self._restart_generator(self.generator_seed)
        else:
            Instance("", tf.random.get_global_generator()).set_state(generator)

    def dump(self) -> dict[str, Any]:
        inside = None if self.is_forked else resuming.save()
        return {**super().dump(), **({"inside": inside} if inside else {})}

    def load(self, entry: Mapping[str, Any]) -> None:
        self._before_load = [resuming.save()]
        super().load(entry)
        resuming.load(entry.get("inside"))

    def saved(self) -> Undo:
        restore, earlier = super().saved(), self._before_load

        def undo() -> None:
            restore()
            if self._before_load is not earlier:
                resuming.load(*self._before_load)

        return undo

    def is_user_seeded(self) -> bool:
        # Every set_seed makes a new one.
        return getattr(eager.context(), "_rng", None) is not self._op_seeds

    def set_user_seeded(self, is_user_seeded: bool) -> None:
        self._op_seeds = object() if is_user_seeded else getattr(eager.context(), "_rng", None)

    def after_fork(self) -> None:
        self.is_forked = eager.has_run()


GLOBAL = _Global("tensorflow")


def patch_entropy(*, derives: bool = True) -> list[Patch]:
    """Seed unseeded generators from the lock, or else from the system."""

    def wrap(original: Any) -> Any:
        @functools.wraps(original.__func__)
        def from_non_deterministic_state(cls: Any, alg: Any = None) -> Any:
            key = unseeded.key_for("tensorflow", "tensorflow.python") if derives else None
            if key is None:  # the original raises under op determinism
                return cls.from_seed(random.SystemRandom().getrandbits(192), alg)
            generator = cls.from_seed(_state_from(key, "tensorflow"), alg)
            unseeded.track(generator, key)
            return generator

        return classmethod(from_non_deterministic_state)

    return [Patch(tf.random.Generator, "from_non_deterministic_state", wrap)]


def save_globals() -> Undo:
    """Return what puts back the global seed, the ops' seeds and the global generator."""
    context, generator = eager.context(), stateful_ops().global_generator
    seed = context._seed
    op_seeds = None if seed is None else context._rng.getstate()
    state = generator.state.numpy() if generator is not None and tf.executing_eagerly() else None

    def restore() -> None:
        context._seed = seed
        if op_seeds is not None:
            context._rng.setstate(op_seeds)
        if state is not None:
            generator.reset(state)

    return restore


class TensorFlowGenerators(Generators):
    """The generators of TensorFlow."""

    global_generator = GLOBAL

    def shares_generator_in_use(self) -> bool:
        return eager.has_run() or is_named_by_user("tensorflow")

    def save_random(self) -> Undo:
        return save_globals()

    def replay_random(self) -> Undo:
        restore, context = save_globals(), eager.context()
        # A borrowed seed makes an unseeded process repeat as well; save_random() takes it back.
        seed = 0 if context._seed is None else context._seed

        def replay() -> None:
            restore_mark = managed.saved_mark(GLOBAL)
            context._set_global_seed(seed)  # also restarts the counters inside random kernels
            restore_mark()
            restore()
            context._seed = seed

        return replay

    def cost_of_replay(self) -> str | None:
        if not eager.has_run():
            return None
        return (
            "Replaying the random state restarted TensorFlow's random ops that have a seed of "
            "their own or are in a tf.function. They will repeat their earlier draws."
        )

    def as_managed(self, value: object, name: str) -> Instance | None:
        return Instance(name, value) if isinstance(value, tf.random.Generator) else None

    def unseeded_generators(self) -> Iterable[tuple[str, Any]]:
        return unseeded.tracked(tf.random.Generator)

    def unsaved(self) -> dict[str, str]:
        return {} if GLOBAL.is_forked else unsaved.find()

    def fast_forward(self, loader: object, batches: int | None) -> int | None:
        is_ours = isinstance(loader, tf.data.Dataset)
        return resuming.fast_forward(loader, batches) if is_ours else None
