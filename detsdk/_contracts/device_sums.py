"""Digests that an accelerator makes through XLA, in one call for any number of arrays.

Each element is mixed with its position, in two ways, and each way is summed modulo 2**32. That
gives the same bits in any order, and a change of one element always changes both sums.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xxhash import xxh3_64_intdigest

from detsdk._contracts.steps import Digests

#: For each way, odd numbers that multiply the position and the word.
_FACTORS = (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D), (0x27D4EB2F, 0x165667B1, 0xD3A2646D)


def mixed(words: Any, positions: Any, bitwise: Any, constant: Callable[[int], Any]) -> list[Any]:
    """Two arrays of uint32 to sum. `bitwise` has `bitwise_xor` and `right_shift`."""
    ways = []
    for stride, *factors in _FACTORS:
        way = words + (positions + constant(1)) * constant(stride)
        for factor in factors:
            way = bitwise.bitwise_xor(way, bitwise.right_shift(way, constant(16))) * constant(
                factor
            )
        ways.append(bitwise.bitwise_xor(way, bitwise.right_shift(way, constant(16))))
    return ways


def digests_of(
    arrays: Sequence[Any],
    device_of: Callable[[Any], object],
    sums_of: Callable[[list[Any]], Any],
    on_host: Callable[[Any], int],
) -> Digests:
    """The digests of some arrays, with one wait for each device. That of the host is None."""
    devices = list(map(device_of, arrays))
    places = {e: [n for n, own in enumerate(devices) if own == e] for e in dict.fromkeys(devices)}
    on_devices = [own for device, own in places.items() if device is not None]
    started = [(own, sums_of([arrays[n] for n in own])) for own in on_devices]
    values = {n: on_host(arrays[n]) for n in places.get(None, ())}
    for own, sums in started:
        values.update(zip(own, (xxh3_64_intdigest(row.astype("<u4")) for row in sums.__array__())))
    return Digests((), [values[n] for n in range(len(arrays))], bool(started))


def of_numpy(array: Any) -> int:
    """The digest of a NumPy array of numbers in main memory."""
    return xxh3_64_intdigest(array.ravel().view("uint8")) if array.size else xxh3_64_intdigest(b"")
