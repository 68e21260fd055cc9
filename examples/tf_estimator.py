"""Train an Estimator that has dropout and no RunConfig, and so ignores tf.random.set_seed.

Needs tensorflow 2.15, the last release with Estimator.
"""

import detsdk

detsdk.lock(42)

import hashlib
import tempfile

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
features = np.random.RandomState(0).randn(128, 8).astype("float32")
targets = features[:, :1] * features[:, 1:2]


def input_fn():
    return tf.data.Dataset.from_tensor_slices((features, targets)).shuffle(128).repeat().batch(16)


def model_fn(features, labels, mode):
    hidden = tf.keras.layers.Dense(16, "relu")(features)
    hidden = tf.keras.layers.Dropout(0.5)(hidden, training=mode == tf.estimator.ModeKeys.TRAIN)
    loss = tf.reduce_mean(tf.square(hidden @ v1.get_variable("head", (16, 1)) - labels))
    step = v1.train.AdagradOptimizer(0.1).minimize(loss, v1.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)


with tempfile.TemporaryDirectory() as folder:
    estimator = tf.estimator.Estimator(model_fn, folder).train(input_fn, steps=20)
    values = [estimator.get_variable_value(name) for name in estimator.get_variable_names()]
print("weights", hashlib.sha256(b"".join(value.tobytes() for value in values)).hexdigest()[:16])
