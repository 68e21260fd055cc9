"""The digests of TensorFlow's tensors, made where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from detsdk._contracts import device_sums
from detsdk._contracts.steps import Digests
from detsdk._python.modules import loaded

tf = loaded("tensorflow")


@tf.function(jit_compile=True, autograph=False, reduce_retracing=True)  # type: ignore[untyped-decorator]
def sums_of(tensors: Sequence[Any]) -> Any:
    sums = []
    for tensor in tensors:
        plain = tf.cast(tensor, tf.uint8) if tensor.dtype == tf.bool else tensor
        bits = tf.bitcast(plain, f"uint{8 * min(plain.dtype.size, 4)}")
        words = tf.cast(tf.reshape(bits, [-1]), tf.uint32)
        positions = tf.cast(tf.range(tf.size(words, tf.int64)), tf.uint32)
        ways = device_sums.mixed(words, positions, tf.bitwise, lambda n: tf.constant(n, tf.uint32))
        sums.append(tf.stack(list(map(tf.reduce_sum, ways))))
    return tf.stack(sums)


def device_of(tensor: Any) -> object:
    device = tensor.backing_device
    return None if "CPU:" in device or tensor.dtype.is_complex else device


def _sums_on_device(tensors: Sequence[Any]) -> Any:
    with tf.device(tensors[0].backing_device):
        return sums_of(tensors)


def _on_host(tensor: Any) -> int:
    array = np.asarray(tensor._numpy())  # `numpy` would copy it
    if tensor.dtype == tf.string:
        return xxh3_64_intdigest(repr(array.tolist()).encode())
    return device_sums.of_numpy(array)


def digests_of(tensors: Sequence[Any]) -> Digests:
    return device_sums.digests_of(tensors, device_of, _sums_on_device, _on_host)
