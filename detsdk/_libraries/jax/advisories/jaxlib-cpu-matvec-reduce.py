"""Row-wise squared norm after a small matrix product must be the same under jit."""

import jax
import numpy as np

rows = 40_000
x = np.zeros((rows, 3), np.float32)
x[:, 1] = np.arange(rows) % 1000
scale = 2 * np.eye(3, dtype=np.float32)
got = np.asarray(jax.jit(jax.vmap(lambda r: ((jax.numpy.asarray(scale) @ r) ** 2).sum()))(x))
want = 4 * x[:, 1] ** 2  # below 2**24, so exact in float32
wrong = int((got != want).sum())
print("BAD" if wrong else "OK", f"{wrong:,} of {rows:,} rows are wrong")
