"""Runs seeded stochastic gradient descent until a wall-clock budget is spent, so the number of
steps varies.

needs: numpy
kind: detect
seeded: no
source: https://github.com/automl/auto-sklearn/issues/1166
"""

import hashlib
import time

import numpy as np

rng = np.random.default_rng(2)
x, y = rng.normal(size=(64, 5)), rng.normal(size=64)
weights = np.zeros(5)
deadline = time.monotonic() + 0.4  # culprit
while time.monotonic() < deadline:  # culprit
    row = rng.integers(64)
    weights -= 0.01 * (x[row] @ weights - y[row]) * x[row]
print(hashlib.sha256(weights.tobytes()).hexdigest())
