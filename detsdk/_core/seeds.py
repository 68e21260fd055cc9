"""Seeds derived from the user's. Stored results depend on these numbers: they never change."""

from __future__ import annotations

SCHEME = "detsdk-1"


def derive_seed(seed: int, *labels: str | int, below: int) -> int:
    """A number from 1 to `below` - 1. Zero is left out: several libraries read it as "no seed"."""
    import hashlib

    key = "\0".join(str(part) for part in (SCHEME, seed, *labels))
    return 1 + int.from_bytes(hashlib.sha256(key.encode()).digest()[:8], "big") % (below - 1)


def as_int32(seed: int) -> int:
    """The same 32 bits, for a C API that takes a signed int."""
    return seed - 2**32 if seed >= 2**31 else seed
