"""Lock and verify a small NumPy model."""

import detsdk

detsdk.lock(42)

import hashlib

import numpy as np

x, y = np.random.randn(64, 8), np.random.randn(64)
weights = np.random.randn(8)
for rows in np.random.permutation(64).reshape(8, 8):
    weights -= 0.01 * x[rows].T @ (x[rows] @ weights - y[rows])

report = detsdk.verify(lambda batch: batch @ weights, x)
assert report, report
print("weights", hashlib.sha256(weights.tobytes()).hexdigest()[:16])
