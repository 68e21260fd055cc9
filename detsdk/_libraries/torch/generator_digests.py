"""The digest of torch's generators: of what decides their next numbers, and of nothing else."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from xxhash import xxh3_64_intdigest

from detsdk._libraries.torch import memory

#: Where the CPU's state has its position and its 624 words.
_SIZE, _POSITION, _WORDS = 5056, slice(8, 12), slice(16, 5016)
#: A normal number that it has in store, in each precision, and the byte that says so.
_SPARES = (slice(5024, 5032), 5040), (slice(5048, 5052), 5052)


def _state_of(generator: Any) -> bytes:
    state = bytes(memory.contiguous_bytes(generator.get_state()))
    if len(state) != _SIZE:
        return state
    spares = (state[number] if state[flag] else b"-" for number, flag in _SPARES)
    return b"".join((state[_POSITION], state[_WORDS], *spares))


def digest_of(generator: Any, of_devices: Iterable[Any] = ()) -> int:
    """A GPU that has drawn nothing is left out, so that their number is no difference."""
    used = (each for each in of_devices if each.get_offset())
    return xxh3_64_intdigest(b"".join(map(_state_of, (generator, *used))))
