"""NumPy."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from detsdk._config.settings import SEEDS, Settings
from detsdk._contracts.adapter import Adapter, Array, BuildFacts, Saved, Unpacked
from detsdk._contracts.controls import Control, PatchControl, SeedControl, Undo
from detsdk._libraries.numpy import generators
from detsdk._libraries.numpy.generators import random as _random
from detsdk._python.modules import loaded
from detsdk._python.patches import Change
from detsdk._random.managed import ManagedGenerator

if TYPE_CHECKING:
    from pathlib import Path


def _umath() -> Any:
    is_old = import_module("numpy").__version__.startswith("1.")
    return import_module(f"numpy.{'core' if is_old else '_core'}._multiarray_umath")


def cpu_features() -> list[str]:
    """What NumPy detects, for systems without /proc/cpuinfo. Empty if it cannot say."""
    try:
        return [name for name, is_present in _umath().__cpu_features__.items() if is_present]
    except (ImportError, AttributeError):
        return []


def _holds(seed: int) -> bool:
    state = _random().get_state(legacy=False)
    name = state["bit_generator"]
    # np.random.set_bit_generator() can have replaced the Mersenne Twister.
    fresh = _random().RandomState(seed if name == "MT19937" else getattr(_random(), name)(seed))
    current = _random().RandomState(getattr(_random(), name)(0))
    current.set_state(state)
    return bool(current.bytes(32) == fresh.bytes(32))


def _same_bytes(ours: Any, theirs: Any) -> bool:
    flags = ["external_loop", "buffered", "zerosize_ok", "refs_ok"]
    chunks = loaded("numpy").nditer([ours, theirs], flags, buffersize=1 << 15)
    return all(a.tobytes() == b.tobytes() for a, b in chunks)


class NumPy(Adapter):
    variables = ("NPY_DISABLE_CPU_FEATURES", "NPY_ENABLE_CPU_FEATURES")
    imports_draw = True
    routes_to_blocks = True
    stream = generators.GLOBAL

    def controls(self, settings: Settings) -> list[Control]:
        controls: list[Control] = [
            SeedControl(
                "numpy.seed",
                "`np.random.seed`",
                settings.seed,
                put=lambda seed: _random().seed(seed),
                holds=_holds,
                save=self.save_random,
                stream=self.stream,
            ),
            PatchControl(
                "numpy.generators",
                "`default_rng()`, `RandomState()`, `SeedSequence()`, the bit generators, and "
                "`np.random.seed()`",
                generators.patch_entropy,
                group=SEEDS,
            ),
        ]
        if settings.portable:
            from detsdk._libraries.numpy.portable import Simd

            controls.append(Simd(_umath))
        return controls

    def route_to_blocks(self) -> Iterable[Change]:
        from detsdk._libraries.numpy import blocks

        return blocks.route()

    def read_build(self, folder: Path) -> BuildFacts:
        for place in folder.with_name("numpy.libs"), folder / ".libs", folder / ".dylibs":
            if any(place.glob("*openblas*")):
                return {"blas": "openblas", "bundled_blas": True}
        config = (folder / "__config__.py").read_text("utf-8", "replace")
        # conda-forge and Debian name plain "blas", and choose one when it is loaded.
        named = r"\"blas\": {\s*\"name\": \"|blas_opt_info={[^}]*'libraries': \['"
        match = re.search(rf"(?:{named})[\w-]*?(openblas|mkl|accelerate|blis)", config)
        return {**({"blas": match[1]} if match else {}), "bundled_blas": False}

    def inspect_build(self) -> BuildFacts:
        umath = _umath()
        built = [*getattr(umath, "__cpu_baseline__", ()), *getattr(umath, "__cpu_dispatch__", ())]
        active = [name for name in built if umath.__cpu_features__.get(name)]
        return {"simd": active[-1]} if active else {}

    def save_random(self) -> Undo:
        return generators.GLOBAL.saved()

    def save_generator(self, value: Any) -> Undo | None:
        if isinstance(value, _random().RandomState):
            return functools.partial(value.set_state, value.get_state(legacy=False))
        if isinstance(value, _random().Generator):
            bits = value.bit_generator
            return functools.partial(setattr, bits, "state", bits.state)
        return None

    def as_stream(self, value: object, name: str) -> ManagedGenerator | None:
        if isinstance(value, _random().SeedSequence):
            return generators.Sequence(name, value)
        return generators.Instance(name, value) if generators.is_generator(value) else None

    def unseeded_generators(self) -> Iterable[tuple[str, Any]]:
        return generators.seeded_by_lock()

    def unpack(self, value: Any) -> Unpacked | None:
        np = loaded("numpy")
        if not isinstance(value, (np.ndarray, np.generic)):
            return None
        if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
            # What lies under the mask is not part of the result.
            hidden = np.zeros((), value.dtype)
            return {"data": value.filled(hidden), "mask": np.ma.getmaskarray(value)}
        array = np.asarray(value)
        if array.dtype.names:  # the padding between fields is never initialised
            return {name: array[name] for name in array.dtype.names}
        if array.dtype.hasobject:  # its bytes are addresses
            return {"shape": array.shape, "flat": list(array.flat)}
        if array.dtype.type.__module__.startswith("ml_dtypes") and "float" in array.dtype.name:
            return Array(array.dtype.name, array, lambda part: part.astype("float64"))
        return Array(str(array.dtype), array)

    def can_save(self, value: object) -> bool:
        return isinstance(value, (loaded("numpy").ndarray, loaded("numpy").generic))

    def save_value(self, value: Any) -> Saved:
        np = loaded("numpy")
        if not isinstance(value, np.ndarray) or not value.flags.writeable:
            return Saved()
        if isinstance(value, np.memmap) and value.filename:
            raise TypeError("it may not fit in memory; open it with mode 'r'")
        view = np.ndarray.view(value, np.ndarray)
        if view.dtype.names and not view.dtype.hasobject:  # a copy would skip the padding
            view = view.view(f"V{view.itemsize}")
        kept = view.copy("K")

        def restore() -> bool:
            is_reshaped, is_written = value.shape != view.shape, not _same_bytes(view, kept)
            if is_reshaped:
                value.shape = view.shape
            if is_written:
                view[...] = kept
            return bool(is_reshaped or is_written)

        # A subclass keeps the rest, such as a mask, in attributes.
        return Saved(
            restore,
            [getattr(value, "__dict__", None), *(kept.flat if kept.dtype.hasobject else ())],
        )


ADAPTER = NumPy()
