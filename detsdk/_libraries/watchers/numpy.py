"""NumPy."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from xxhash import xxh3_128_hexdigest

from detsdk._contracts.watching import Memory, Watcher
from detsdk._python.modules import loaded

np = loaded("numpy")


class NumPy(Watcher):
    def memory_of(self, value: Any, *, may_recall: bool = False) -> Memory | None:
        if type(value) not in (np.ndarray, np.memmap):
            return None
        dtype, root = value.dtype, value
        if dtype.hasobject or dtype.names:
            return None
        while isinstance(root.base, np.ndarray):
            root = root.base
        flat = np.ascontiguousarray(value).reshape(-1)
        if dtype.char in "gG":  # x87 pads with whatever was in memory
            flat = np.array([repr(each) for each in flat])
        data = flat.view("uint8") if flat.nbytes else b""
        owner = type(root.base)
        is_shared = owner.__name__ in ("mmap", "memoryview") or "sharedctypes" in owner.__module__
        address, is_whole = root.__array_interface__["data"][0], value.nbytes == root.nbytes
        digest = xxh3_128_hexdigest(data)
        return Memory(digest, dtype.name, value.shape, address, is_whole, is_shared, data)

    def as_indexable(self, value: Any) -> Any:
        return value if type(value) in (np.ndarray, np.memmap) else None

    def state_of_generator(self, value: Any) -> object | None:
        if not type(value).__module__.startswith("numpy.random"):
            return None
        if isinstance(value, np.random.RandomState):
            return _plain(value.get_state(legacy=False))
        bits = value.bit_generator if isinstance(value, np.random.Generator) else value
        return _plain(bits.state) if isinstance(bits, np.random.BitGenerator) else None

    def global_generators(self) -> Mapping[str, Any]:
        # NumPy 2 loads it on first use.
        draw = getattr(sys.modules.get("numpy.random"), "rand", None)
        generator = getattr(draw, "__self__", None)
        return {} if generator is None else {"np.random": generator}


def _plain(state: Any) -> object:
    if isinstance(state, dict):
        return [_plain(part) for part in state.values()]
    return xxh3_128_hexdigest(state.tobytes()) if isinstance(state, np.ndarray) else state


WATCHER = NumPy()
