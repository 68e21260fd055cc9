"""The digests that references, ranks, receipts, traces and variables use.

Stored files hold them, so none may change. A reference has SHA-256, which any tool can check. The
rest have XXH3, which is as fast as memory. Importing this module does not import NumPy.
"""

from __future__ import annotations

import functools
import hashlib
import os
from typing import Any

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest, xxh3_128_hexdigest

from detsdk._contracts.arrays import Array

#: How many bytes of an x87 long double hold its value. The rest is whatever was in memory.
X87_BYTES = 10


def sha256(data: Any) -> str:
    """The SHA-256 of an `Array`, a text or a buffer, in hex."""
    return hashlib.sha256(bytes_of(data)).hexdigest()


def xxh128(data: Any) -> str:
    """The digest of a result, which is an `Array`, a text or a buffer."""
    return xxh3_128_hexdigest(bytes_of(data))


def xxh64(data: Any) -> str:
    """The shorter digest that a trace has, of which it holds millions."""
    return xxh3_64_hexdigest(bytes_of(data))


def number_of_text(text: str | bytes) -> int:
    """The same digest as a number."""
    return xxh3_64_intdigest(bytes_of(text))


@functools.lru_cache(maxsize=1024)
def number_of(name: str) -> int:
    """A number for a name or a path, which fits SQLite and is the same in every process."""
    return xxh3_64_intdigest(os.fsencode(name)) >> 1


def bytes_of(data: Any) -> Any:
    """A text as UTF-8, an `Array` in C order and little-endian, and a buffer as it is."""
    if isinstance(data, str):
        return data.encode("utf-8", "surrogatepass")
    if not isinstance(data, Array):
        return data
    dtype = data.data.dtype
    flat = data.data.astype(dtype.newbyteorder("<"), "C", copy=False).reshape(-1)
    if not flat.nbytes:
        return b""
    raw = flat.view("uint8")
    if width := x87_width(dtype):
        raw = raw.copy()
        raw.reshape(-1, width)[:, X87_BYTES:] = 0
    return raw.data


def x87_width(dtype: Any) -> int:
    """The size of one padded long double, or 0 if the dtype has none."""
    if dtype.char not in "gG":
        return 0
    import numpy as np

    info = np.finfo(dtype)
    return int(info.dtype.itemsize) if info.nmant == 63 else 0
