"""The digests of JAX's arrays, made where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from detsdk._contracts import device_sums
from detsdk._contracts.steps import Digests
from detsdk._python.modules import loaded

jax = loaded("jax")


def local_part(array: Any) -> Any:
    """As much of an array as this process has. Only a whole one can be computed with alone."""
    if getattr(array, "is_fully_addressable", True):
        return array
    if array.is_fully_replicated:
        return array.addressable_data(0)
    first = array.addressable_data(0).device
    return jax.numpy.stack([jax.device_put(each.data, first) for each in array.addressable_shards])


@jax.jit  # type: ignore[untyped-decorator]
def sums_of(arrays: Sequence[Any]) -> Any:
    jnp, sums = jax.numpy, []
    for array in arrays:
        words = array.reshape(-1).view(f"uint{8 * min(array.dtype.itemsize, 4)}").astype("uint32")
        ways = device_sums.mixed(words, jnp.arange(words.size, dtype="uint32"), jnp, np.uint32)
        sums.append(jnp.stack([each.sum(dtype="uint32") for each in ways]))
    return jnp.stack(sums)


def device_of(array: Any) -> object:
    devices = frozenset(array.devices())
    return None if next(iter(devices)).platform == "cpu" else devices


def digests_of(arrays: Sequence[Any]) -> Digests:
    with jax.transfer_guard("allow"):
        own = list(map(local_part, arrays))
        return device_sums.digests_of(
            own, device_of, sums_of, lambda e: device_sums.of_numpy(np.asarray(e))
        )
