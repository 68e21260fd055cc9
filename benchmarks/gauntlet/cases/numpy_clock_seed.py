"""Fits a random-feature model with a generator that the program explicitly seeds from the wall
clock.

needs: numpy
kind: detect
seeded: no
source: https://github.com/isl-org/Open3D-ML/pull/254
"""

import hashlib
import time

import numpy as np

x = np.sin(np.arange(40 * 3) ** 1.3).reshape(40, 3)
rng = np.random.default_rng(int(time.time() * 1e6))  # culprit
projection = rng.normal(size=(3, 10))  # culprit
features = np.cos(x @ projection)
weights = np.linalg.solve(features.T @ features + 0.1 * np.eye(10), features.T @ x[:, 0])
print(hashlib.sha256(weights.tobytes()).hexdigest())
