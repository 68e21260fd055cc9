"""Trains an Estimator with the default RunConfig, which builds its own unseeded graph for weights,
dropout and shuffling.

needs: tensorflow, estimator, numpy
kind: fixable
seeded: yes
source: https://github.com/tensorflow/tensorflow/issues/20995
"""

import hashlib

import numpy as np
import tensorflow as tf

tf1 = tf.compat.v1
data = np.sin(np.arange(32 * 4) ** 1.3).reshape(32, 4).astype("float32")


def input_fn():
    return (
        tf.data.Dataset.from_tensor_slices((data, data[:, :1] * data[:, 1:2]))
        .shuffle(32)
        .repeat()
        .batch(8)
    )


def model_fn(features, labels, mode):
    hidden = tf1.get_variable("hidden", (4, 8))
    head = tf1.get_variable("head", (8, 1))
    loss = tf.reduce_mean(tf.square(tf.nn.dropout(tf.tanh(features @ hidden), 0.2) @ head - labels))
    step = tf1.train.GradientDescentOptimizer(0.1).minimize(loss, tf1.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)


estimator = tf.estimator.Estimator(model_fn, model_dir="model")
estimator.train(input_fn, steps=8)
print(
    hashlib.sha256(
        b"".join(estimator.get_variable_value(name).tobytes() for name in ("hidden", "head"))
    ).hexdigest()
)
