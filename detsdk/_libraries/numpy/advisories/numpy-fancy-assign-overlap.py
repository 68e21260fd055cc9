"""Permuting an array onto itself through an index array."""

import numpy as np

x = np.array([10, 20, 30, 40])
x[np.array([1, 2, 3, 0])] = x
print("OK" if x.tolist() == [40, 10, 20, 30] else "BAD", x.tolist(), "want [40, 10, 20, 30]")
