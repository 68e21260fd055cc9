"""Saving cuRAND's generators, whose state cannot be read, as a seed and the draws since.

Drawing the same amounts again brings a generator to the same state. That takes no longer than the
job has spent on drawing, and a draw is noted in four bytes.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from detsdk._python.modules import LazyModule, loaded
from detsdk._python.patches import Patch, Reversible, Wrap
from detsdk._python.wrappers import Function, around
from detsdk.errors import UnsavableError

_CURAND = "cupy_backends.cuda.libs.curand"
cupy, curand = LazyModule("cupy"), LazyModule(_CURAND)
#: Those that a `RandomState` calls. The normal ones also take a mean and a deviation.
_FUNCTIONS = (
    *("generate", "generateUniform", "generateUniformDouble", "generateNormal"),
    *("generateNormalDouble", "generateLogNormal", "generateLogNormalDouble"),
)
_WIDTH = 4


@dataclass
class History:
    """A generator's seed, and its draws since."""

    seed: int
    device: int
    #: A number for each function and amount that has been drawn.
    kinds: dict[tuple[str, int], int] = field(default_factory=dict)
    #: Those numbers, in the order of the draws.
    draws: bytearray = field(default_factory=bytearray)
    checksum: int = 0

    def note(self, function: str, amount: int) -> None:
        number = self.kinds.setdefault((function, amount), len(self.kinds))
        self.draws += number.to_bytes(_WIDTH, "little")
        self.checksum = zlib.crc32(f"{function}{amount}".encode(), self.checksum)


#: By cuRAND's handle.
_histories: dict[int, History] = {}


def history_of(state: Any) -> History:
    """That of a `RandomState`."""
    if state._generator not in _histories:
        raise UnsavableError("it was seeded outside the lock, and cuRAND cannot save a generator")
    return _histories[state._generator]


def dump(state: Any) -> list[Any]:
    """A `RandomState` as plain data."""
    history = history_of(state)
    kinds = [list(kind) for kind in history.kinds]
    return [history.seed, int(state._rk_seed), kinds, zlib.compress(history.draws)]


def load(state: Any, saved: Any, device: int) -> None:
    """Bring a `RandomState` to where `dump` found one."""
    if state._generator in _histories and dump(state) == saved:
        return
    seed, kernels_seed, kinds, packed = saved
    if unknown := {function for function, _ in kinds}.difference(_FUNCTIONS):
        raise UnsavableError(f"cuRAND has no {unknown.pop()}")
    draws = zlib.decompress(packed)
    with cupy.cuda.Device(device):
        curand.setPseudoRandomGeneratorSeed(state._generator, seed)
        if state.method not in (curand.CURAND_RNG_PSEUDO_MT19937, curand.CURAND_RNG_PSEUDO_MTGP32):
            curand.setGeneratorOffset(state._generator, 0)
        scratch = cupy.empty(max((amount for _, amount in kinds), default=0), "float64")
        for start in range(0, len(draws), _WIDTH):
            function, amount = kinds[int.from_bytes(draws[start : start + _WIDTH], "little")]
            moments = (0.0, 1.0) if "Normal" in function else ()
            getattr(curand, function)(state._generator, scratch.data.ptr, amount, *moments)
    state._rk_seed = kernels_seed


@around
def _beginning(original: Function, handle: int, seed: int) -> None:
    original(handle, seed)
    _histories[handle] = History(int(seed), cupy.cuda.get_device_id())


def _ending(original: Function) -> Function:
    def destroy(handle: int) -> None:
        _histories.pop(handle, None)
        original(handle)

    return destroy


def _noting(function: str) -> Wrap:
    def draw(original: Function, handle: int, address: int, amount: int, *moments: float) -> None:
        original(handle, address, amount, *moments)
        if history := _histories.get(handle):
            history.note(function, int(amount))

    return around(draw)


def patch_curand() -> Iterator[Patch | Reversible]:
    module = loaded(_CURAND)
    yield Reversible(_histories.clear)  # later draws would be missing from them
    yield Patch(module, "setPseudoRandomGeneratorSeed", _beginning)
    yield Patch(module, "destroyGenerator", _ending)
    yield from (Patch(module, function, _noting(function)) for function in _FUNCTIONS)
