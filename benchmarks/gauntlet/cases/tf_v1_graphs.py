"""Trains an ensemble of two tf.compat.v1 models, each in a new Graph that a seed on the default
graph does not reach.

needs: tensorflow, numpy
kind: fixable
seeded: yes
source: https://github.com/IDSIA/sacred/issues/178
"""

import hashlib

import numpy as np
import tensorflow as tf

tf1 = tf.compat.v1
data = np.sin(np.arange(32 * 5) ** 1.3).reshape(32, 5).astype("float32")


def train_member():
    with tf.Graph().as_default():
        x = tf1.placeholder(tf.float32, (None, 5))
        weights = tf1.get_variable("weights", initializer=tf1.truncated_normal((5, 5), stddev=0.3))
        loss = tf.reduce_mean(tf.square(tf1.nn.dropout(x, rate=0.2) @ weights - x))
        step = tf1.train.GradientDescentOptimizer(0.1).minimize(loss)
        with tf1.Session() as session:
            session.run(tf1.global_variables_initializer())
            for _ in range(5):
                session.run(step, {x: data})
            return session.run(weights)


members = [train_member(), train_member()]
assert not np.array_equal(*members), "the ensemble's members are identical"
print(hashlib.sha256(np.stack(members).tobytes()).hexdigest())
