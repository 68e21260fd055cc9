"""Iterates a tf.data map with random ops once per epoch, and needs every epoch to see new noise.

needs: tensorflow, numpy
kind: fixable
seeded: yes
source: https://github.com/tensorflow/tensorflow/issues/35682
"""

import hashlib

import numpy as np
import tensorflow as tf

signals = tf.reshape(tf.sin(tf.range(12 * 6.0)), (12, 6))
dataset = (
    tf.data.Dataset.from_tensor_slices(signals)
    .map(lambda s: s + tf.random.normal((6,), stddev=0.1))
    .batch(4)
)
epochs = [np.concatenate([batch.numpy() for batch in dataset]).tobytes() for epoch in range(3)]
assert len(set(epochs)) == 3, "epochs repeat the same augmentations"
print(hashlib.sha256(b"".join(epochs)).hexdigest())
