"""Trains in eager TensorFlow and, after a warm-up of 10 steps, scales the learning rate by the
throughput it measured.

needs: tensorflow
kind: detect
seeded: no
source: https://github.com/microsoft/FLAML/issues/151
"""

import hashlib
import time

import tensorflow as tf

x = tf.random.stateless_normal((32, 6), seed=(1, 1))
y = tf.random.stateless_normal((32, 1), seed=(1, 2))
hidden = tf.Variable(tf.random.stateless_normal((6, 12), seed=(1, 3), stddev=0.3))
head = tf.Variable(tf.random.stateless_normal((12, 1), seed=(1, 4), stddev=0.3))
rate = 0.05
started = time.perf_counter()  # culprit
for step in range(20):
    if step == 10:
        rate *= 1 + 1 / (1 + time.perf_counter() - started)  # culprit
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(tf.tanh(x @ hidden) @ head - y))
    for variable, gradient in zip((hidden, head), tape.gradient(loss, (hidden, head))):
        variable.assign_sub(rate * gradient)  # culprit
print(hashlib.sha256(hidden.numpy().tobytes() + head.numpy().tobytes()).hexdigest())
