"""CuPy's generators. Nothing here starts CUDA before the program does."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from detsdk._contracts.controls import Undo
from detsdk._contracts.generators import Generators
from detsdk._libraries.cupy import histories
from detsdk._python.modules import LazyModule, loaded
from detsdk._python.patches import Patch, PatchWithAliases
from detsdk._python.wrappers import Function, around
from detsdk._random import unseeded
from detsdk._random.keys import Key
from detsdk._random.managed import ManagedGenerator, digest_of_words
from detsdk.errors import UnsavableError

cupy = LazyModule("cupy")
_THROUGH = "cupy.random"


def _legacy() -> Any:
    return loaded("cupy.random._generator")


def _seed_from(key: Key, label: str) -> int:
    return key.seed128(label) >> 65


def _position(state: Any) -> tuple[int, int, int]:
    history = histories.history_of(state)
    return history.seed, history.checksum, int(state._rk_seed)


class _Legacy(ManagedGenerator):
    """A handle on one `RandomState`."""

    def __init__(self, name: str, state: Any) -> None:
        super().__init__(name)
        self._state = state
        self.set_user_seeded(not unseeded.is_tracked(state))

    def reseed(self, key: Key) -> None:
        self._state.seed(_seed_from(key, self.name))

    def get_state(self) -> Any:
        return histories.dump(self._state)

    def set_state(self, state: Any) -> None:
        histories.load(self._state, state, histories.history_of(self._state).device)


class _Bits(ManagedGenerator):
    """A handle on one bit generator, whose state is an array on its device."""

    def __init__(self, name: str, bits: Any) -> None:
        super().__init__(name)
        self._bits = bits
        self.set_user_seeded(not unseeded.is_tracked(bits))

    def reseed(self, key: Key) -> None:
        with self._bits._state.device:
            fresh = type(self._bits)(key.seed128(self.name), size=self._bits._state_size())
            self._bits._state[...] = fresh._state

    def get_state(self) -> Any:
        return self._bits._state.get()

    def set_state(self, state: Any) -> None:
        self._bits._state.set(state)


class _Global(ManagedGenerator):
    """`cupy.random`, which makes a `RandomState` for each device at its first draw there."""

    #: For the devices that have not drawn yet. None without the lock.
    seed: int | None = None
    _inherited: object = None

    def put(self, seed: int) -> None:
        self.seed = seed
        _legacy().reset_states()

    def reseed(self, key: Key) -> None:
        self.put(_seed_from(key, self.name))

    def set_aside(self) -> Undo:
        """What brings back the present generators, once `put` has replaced them."""
        seed, states = self.seed, _legacy()._random_states

        def restore() -> None:
            self.seed, _legacy()._random_states = seed, states

        return restore

    def get_state(self) -> Any:
        states = sorted(_legacy()._random_states.items())
        return self.seed, [[device, e.method, histories.dump(e)] for device, e in states]

    def set_state(self, state: Any) -> None:
        seed, devices = state
        states = {}
        for device, method, saved in devices:
            present = _legacy()._random_states.get(device)
            if present is None or present.method != method:
                with cupy.cuda.Device(device):
                    present = cupy.random.RandomState(0, method)
            histories.load(present, saved, device)
            states[device] = present
        self.seed, _legacy()._random_states = seed, states

    def state_digest(self) -> int | None:
        try:
            states = sorted(_legacy()._random_states.items())
            return digest_of_words((), self.seed, *(_position(each) for _, each in states))
        except UnsavableError:
            return None

    def watch(self) -> list[Patch]:
        return [
            PatchWithAliases(_legacy(), "get_random_state", _starting_at_the_seed),
            Patch(cupy.random.RandomState, "seed", _noting),
        ]

    def after_fork(self) -> None:
        # Dropping the parent's generators would call CUDA, which a fork cannot use.
        self._inherited = self._inherited, _legacy()._random_states


GLOBAL = _Global("cupy")


@around
def _starting_at_the_seed(original: Function) -> Any:
    states, device = _legacy()._random_states, cupy.cuda.get_device_id()
    if device not in states and GLOBAL.seed is not None and "CUPY_SEED" not in os.environ:
        states.setdefault(device, cupy.random.RandomState(GLOBAL.seed))
    return original()


@around
def _noting(original: Function, state: Any, seed: Any = None) -> None:
    original(state, seed)
    if seed is not None and state in _legacy()._random_states.values():
        GLOBAL.set_user_seeded(True)


@around
def _deriving(original: Function, state: Any, seed: Any = None) -> None:
    key = unseeded.key_for("cupy", _THROUGH) if seed is None else None
    original(state, seed if key is None else _seed_from(key, "cupy"))
    if key is not None and state in _legacy()._random_states.values():
        GLOBAL.set_user_seeded(False)
    elif key is not None:
        unseeded.track(state, key)


@around
def _deriving_bits(original: Function, bits: Any, seed: Any = None) -> None:
    key = unseeded.key_for("cupy", _THROUGH) if seed is None else None
    original(bits, seed if key is None else key.seed128("cupy"))
    if key is not None:
        unseeded.track(bits, key)


def patch_entropy() -> list[Patch]:
    return [
        Patch(cupy.random.RandomState, "seed", _deriving),
        Patch(cupy.random.BitGenerator, "__init__", _deriving_bits),
    ]


class CupyGenerators(Generators):
    """The generators of CuPy."""

    global_generator = GLOBAL

    def as_managed(self, value: Any, name: str) -> ManagedGenerator | None:
        if isinstance(value, cupy.random.RandomState):
            return _Legacy(name, value)
        bits = value.bit_generator if isinstance(value, cupy.random.Generator) else value
        return _Bits(name, bits) if isinstance(bits, cupy.random.BitGenerator) else None

    def save_random(self) -> Undo:
        return GLOBAL.saved()

    def unseeded_generators(self) -> Iterable[tuple[str, Any]]:
        kinds = cupy.random.RandomState, cupy.random.BitGenerator
        return [each for kind in kinds for each in unseeded.tracked(kind)]

    def shares_generator_in_use(self) -> bool:
        return bool(_legacy()._random_states)
