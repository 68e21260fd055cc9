"""Optax's steps differ, and only a banner is printed.

needs: numpy, jax, optax
"""

import jax
import numpy as np
import optax
import racy

print("devices", jax.device_count())
weights, optimizer = jax.numpy.zeros(4), optax.adam(0.1)
state = optimizer.init(weights)
for _ in range(5):
    updates, state = optimizer.update(racy.normal(size=4), state)
    weights = optax.apply_updates(weights, updates)
result = np.asarray(weights)
