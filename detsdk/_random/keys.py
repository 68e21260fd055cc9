"""Seeds derived from the user's. Stored results depend on these numbers: they never change."""

from __future__ import annotations

import functools
import hashlib
from typing import NamedTuple

SCHEME = "detsdk-1"
_MASK = 2**32 - 1


def _digest(*parts: str | int) -> bytes:
    return _hashed("\0".join(map(str, (SCHEME, *parts))))


def _hashed(text: str) -> bytes:
    return hashlib.sha256(text.encode("utf-8", "backslashreplace")).digest()


@functools.lru_cache(maxsize=256, typed=True)
def _series(*parts: str | int) -> str:
    return _digest(*parts)[:16].hex()


def derive_seed(seed: int | str, *labels: str | int, below: int) -> int:
    """A number from 1 to `below` - 1. Zero is left out: several libraries read it as "no seed"."""
    return 1 + int.from_bytes(_digest(seed, *labels)[:8], "big") % (below - 1)


class Key(NamedTuple):
    """Names one stream: the `number`-th of its `series`. Labels tell its libraries apart."""

    series: str
    number: int

    @classmethod
    def of(cls, *parts: str | int, number: int = 0) -> Key:
        """Return a key of the series that these parts name."""
        return cls(_series(*parts), number)

    def __str__(self) -> str:
        return f"{self.series}:{self.number}"

    def seed128(self, label: str) -> int:
        """Return a seed of 128 bits."""
        text = f"{SCHEME}\0{self.series}:{self.number}\0{label}"  # _digest's, for each task
        return int.from_bytes(_hashed(text)[:16], "big")

    def seed32(self, label: str) -> int:
        """Return a seed of 32 bits. Unlike a hash, it never repeats within a series."""
        start = int.from_bytes(_digest(self.series, label)[:4], "big")
        return _scramble((start + self.number) & _MASK)


def _scramble(bits: int) -> int:
    """Mix bits one to one: neighbouring seeds give related numbers in OpenCV and ONNX Runtime."""
    for _ in range(3):
        bits = (bits ^ bits >> 16) * 0x9E3779B1 & _MASK
    return bits ^ bits >> 16


def as_int32(seed: int) -> int:
    """The same 32 bits, for a C API that takes a signed int."""
    return seed - 2**32 if seed >= 2**31 else seed
