"""Samples a latent model with tf.random.Generator objects, which take their state from the system
and not from set_seed.

needs: tensorflow, numpy
kind: fixable
seeded: yes
source: https://github.com/tensorflow/tensorflow/issues/33297
"""

import hashlib

import numpy as np
import tensorflow as tf

prior = tf.random.Generator.from_non_deterministic_state()
observation = tf.random.Generator.from_non_deterministic_state()
draws = [rng.normal((6, 4)) for rng in (prior, observation, tf.random.get_global_generator())]
assert len({draw.numpy().tobytes() for draw in draws}) == 3, "two generators share a stream"
samples = tf.tanh(draws[0]) + 0.1 * draws[1] * tf.sigmoid(draws[2])
print(hashlib.sha256(np.asarray(samples).tobytes()).hexdigest())
