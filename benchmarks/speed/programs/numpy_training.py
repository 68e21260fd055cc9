"""A short script whose time goes into Python's own loop, where watching it would show most."""

import time

import numpy as np

x, weights, start = np.random.randn(4096, 32), np.zeros(32), time.time()
y = x @ np.random.randn(32)
for step in range(300_000):
    rows = np.random.randint(len(x), size=8)
    error = x[rows] @ weights - y[rows]
    weights -= 1e-4 * error @ x[rows]
    if step % 1000 == 0:
        print(f"step {step} loss {error @ error:.6f} elapsed {time.time() - start:.2f} s")
np.save("weights.npy", weights)
