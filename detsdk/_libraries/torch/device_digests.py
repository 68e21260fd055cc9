"""Digests that a GPU makes, with a few operations for any number of tensors.

A tensor's bytes are cut into rows of 32-bit words. The device multiplies each word by an odd key of
64 bits and sums each row, modulo 2**64, which gives the same bits in any order. A change of one
word always changes its row's sum, and any other change fails to with a chance of at most 2**-32.
The host then hashes each tensor's sums.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from xxhash import xxh3_64_intdigest

from detsdk._python.modules import loaded

torch = loaded("torch")
ROW_BYTES = 1 << 14
#: What is copied together at a time. Its products take at most four times as much again.
CHUNK_BYTES = 1 << 25


@functools.cache
def _keys(device: Any) -> Any:
    keys = [xxh3_64_intdigest(b"%d" % number) | 1 for number in range(ROW_BYTES // 4)]
    return torch.tensor([key - (1 << 63) for key in keys], dtype=torch.int64, device=device)


@functools.cache
def _zeros(device: Any, dtype: Any) -> Any:
    return torch.zeros(ROW_BYTES, dtype=torch.uint8, device=device).view(dtype)


@functools.lru_cache(maxsize=1024)
def _padding(device: Any, dtype: Any, count: int) -> Any:
    return _zeros(device, dtype)[:count]


def rows_in(size: int) -> int:
    """How many sums stand for this many bytes."""
    return -(-size // ROW_BYTES)


def _chunks(tensors: Sequence[Any]) -> Iterator[list[Any]]:
    """The tensors, each filled up to whole rows, in groups of bounded size."""
    device, dtype, width = tensors[0].device, tensors[0].dtype, tensors[0].element_size()
    most, row = CHUNK_BYTES // width, ROW_BYTES // width
    chunk, used = list[Any](), 0
    for tensor in tensors:
        for piece in tensor.reshape(-1).split(most) if tensor.numel() > most else (tensor,):
            if used + (count := piece.numel()) > most:
                yield chunk
                chunk, used = [], 0
            chunk += (piece, _padding(device, dtype, -count % row))
            used += count + -count % row
    yield chunk


def row_sums(tensors: Sequence[Any]) -> list[Any]:
    """Begin to sum the rows of dense tensors that share a device and a dtype. It does not wait."""
    keys, sums = _keys(tensors[0].device), []
    for chunk in _chunks(tensors):
        words = torch._utils._flatten_dense_tensors(chunk).view(torch.int32)
        sums.append((words.view(-1, len(keys)) * keys).sum(1))
    return sums


def digest_of(sums: Any, size: int) -> int:
    """A tensor's digest, from the bytes of its sums and its own size."""
    return xxh3_64_intdigest(sums, size)
