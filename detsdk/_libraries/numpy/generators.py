"""NumPy's generators. All of them take their entropy from one function."""

from __future__ import annotations

import functools
import gc
import zlib
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from detsdk._core import unseeded
from detsdk._core.patches import NativeTypePatch, Patch
from detsdk._core.seeds import Key
from detsdk._core.streams import Stream

_FREE_BITS = 96
_NOTHING = object()


def random() -> Any:
    return import_module("numpy.random")  # NumPy 2 loads it on first use


def _signed(bits: int) -> int:
    """With a checksum on top. Generators take no weak reference, so this is how ours are found."""
    low = bits % (1 << _FREE_BITS)
    return zlib.crc32(low.to_bytes(_FREE_BITS // 8, "big")) << _FREE_BITS | low


def _deriving(original: Callable[[int], int]) -> Callable[[int], int]:
    @functools.wraps(original)
    def randbits(count: int) -> int:
        key = unseeded.key_for("numpy")
        return original(count) if key is None else _signed(key.wide("numpy"))

    return randbits


def patch_entropy() -> list[Patch]:
    module = import_module("numpy.random.bit_generator")
    probe = Patch(module, "randbits", lambda original: lambda count: 2**count - 1)
    try:
        is_used = random().SeedSequence().entropy == 2**128 - 1
    finally:
        probe.undo()
    if not is_used:
        raise LookupError("this NumPy takes its entropy from elsewhere")
    return [Patch(module, "randbits", _deriving)]


def _bits(generator: Any) -> Any:
    return getattr(generator, "_bit_generator", generator)


def _entropy(generator: Any) -> int:
    entropy = getattr(_bits(generator)._seed_seq, "entropy", None)
    return entropy if isinstance(entropy, int) else 0


class Instance(Stream):
    """A Generator, a RandomState or a bit generator."""

    def __init__(self, name: str, generator: Any) -> None:
        super().__init__(name)
        self._generator = generator
        self._ours: object = _NOTHING

    @property
    def generator(self) -> Any:
        return self._generator

    def _is_legacy(self) -> bool:
        return isinstance(self.generator, random().RandomState)

    def reseed(self, key: Key) -> None:
        bits, seed = _bits(self.generator), key.wide(self.name)
        if self._is_legacy() and isinstance(bits, random().MT19937):
            self.generator.seed([seed >> shift & 2**32 - 1 for shift in (0, 32, 64, 96)])
            return
        fresh = type(bits)(seed)
        if isinstance(fresh.__getstate__(), tuple):  # NumPy 2 takes the source of spawn() as well
            bits.__setstate__(fresh.__getstate__())
        self._put({**fresh.state, "has_gauss": 0} if self._is_legacy() else fresh.state)

    def _put(self, state: Any) -> None:
        if self._is_legacy():
            self.generator.set_state(state)
        else:
            _bits(self.generator).state = state

    def _children(self) -> int:
        return int(getattr(_bits(self.generator)._seed_seq, "n_children_spawned", 0))

    def get_state(self) -> Any:
        generator = self.generator
        state = generator.get_state(legacy=False) if self._is_legacy() else _bits(generator).state
        return state, self._children()

    def set_state(self, state: Any) -> None:
        self._put(state[0])
        sequence = _bits(self.generator)._seed_seq
        if sequence is not None and state[1] > self._children():  # or spawn() would repeat itself
            sequence.spawn(state[1] - self._children())

    def is_explicit(self) -> bool:
        if _bits(self.generator)._seed_seq is self._ours:
            return False
        return _entropy(self.generator) < 1 << _FREE_BITS

    def set_explicit(self, is_explicit: bool) -> None:
        self._ours = _NOTHING if is_explicit else _bits(self.generator)._seed_seq

    def after_fork(self) -> None:
        _bits(self.generator).lock._at_fork_reinit()  # another thread may have been drawing


class _Global(Instance):
    @property
    def generator(self) -> Any:
        return random().mtrand._rand

    def is_explicit(self) -> bool:
        if isinstance(_bits(self.generator), random().MT19937):
            return self._is_explicit
        return super().is_explicit()

    def set_explicit(self, is_explicit: bool) -> None:
        super().set_explicit(is_explicit)
        self._is_explicit = is_explicit

    def watch(self) -> list[Patch]:
        # Beneath np.random.seed: that has aliases, and numba knows it by its identity.
        return [NativeTypePatch(random().MT19937, "_legacy_seeding", _noting)]


GLOBAL = _Global("numpy", None)


def _noting(original: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    def legacy_seeding(self: Any, seed: Any) -> None:
        original(self, seed)
        if self is _bits(GLOBAL.generator):
            GLOBAL.set_explicit(seed is not None)

    return legacy_seeding


def is_generator(value: object) -> bool:
    return issubclass(
        type(value), (random().Generator, random().RandomState, random().BitGenerator)
    )


def seeded_by_lock() -> Iterator[tuple[str, Any]]:
    kinds = random().Generator, random().RandomState, random().BitGenerator
    found = [each for each in gc.get_objects() if issubclass(type(each), kinds)]
    wrapped = {id(_bits(each)) for each in found if _bits(each) is not each}
    for each in found:
        if id(each) in wrapped or each is random().mtrand._rand or _bits(each) is None:
            continue
        if (entropy := _entropy(each)) and entropy == _signed(entropy):
            path = "".join(f"/{number}" for number in _bits(each)._seed_seq.spawn_key)
            yield f"{type(each).__name__} {type(_bits(each)).__name__} {entropy:x}{path}", each
