"""Runs SGD for three epochs over a tf.data pipeline whose shuffle has no seed.

needs: tensorflow
kind: fixable
seeded: yes
source: https://github.com/tensorflow/tensorflow/issues/13744
"""

import hashlib

import tensorflow as tf

x = tf.reshape(tf.sin(tf.range(48 * 4.0) ** 1.3), (48, 4))
dataset = tf.data.Dataset.from_tensor_slices((tf.range(48), x)).shuffle(48).batch(8)
weights = tf.zeros((4, 1))
orders = []
for epoch in range(3):
    order = []
    for ids, batch in dataset:
        error = batch @ weights - batch[:, :1] * batch[:, 1:2]
        weights -= 0.05 * tf.transpose(batch) @ error
        order += ids.numpy().tolist()
    orders.append(tuple(order))
assert len(set(orders)) == 3, "epochs share one order"
print(hashlib.sha256(weights.numpy().tobytes()).hexdigest())
