"""Following NumPy while a program is traced."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from detsdk._contracts.tracing import Tracing


def _plain(state: Any) -> object:
    if isinstance(state, dict):
        return [_plain(part) for part in state.values()]
    return xxh3_128_hexdigest(state.tobytes()) if isinstance(state, np.ndarray) else state


class NumPyTracing(Tracing):
    """What a trace sees of NumPy."""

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
