"""Seeds TensorFlow itself and augments with stateless ops in an ordered parallel map, so only the
threads' timing varies.

needs: tensorflow, numpy
kind: clean
seeded: no
source: https://github.com/tensorflow/tensorflow/pull/45495
"""

import hashlib

import numpy as np
import tensorflow as tf

tf.random.set_seed(21)
signals = tf.random.normal((48, 6))


def augment(position, signal):
    return signal + tf.random.stateless_normal((6,), seed=tf.stack([position, 9]), stddev=0.1)


dataset = (
    tf.data.Dataset.from_tensor_slices(signals)
    .shuffle(48, seed=4)
    .repeat(2)
    .enumerate()
    .map(augment, num_parallel_calls=tf.data.AUTOTUNE)
    .batch(16)
    .prefetch(tf.data.AUTOTUNE)
)
print(hashlib.sha256(np.concatenate(list(dataset.as_numpy_iterator())).tobytes()).hexdigest())
