"""Fit a linear model. It calls np.random.seed, and still gives another loss in every run."""

import numpy as np

np.random.seed(0)
x, y = np.random.randn(64, 8), np.random.randn(64)
# np.random.seed does not reach this generator.
weights = np.random.default_rng().normal(size=8)
for rows in np.random.permutation(64).reshape(8, 8):
    weights -= 0.01 * x[rows].T @ (x[rows] @ weights - y[rows])
print(f"loss {np.mean((x @ weights - y) ** 2):.12f}")
