"""The square root of a complex Hermitian matrix must square back to it."""

import numpy as np
from scipy.linalg import sqrtm

a = np.array([[4, 0, 0], [0, 3, 2j], [0, -2j, 5]])
r = sqrtm(a)
err = float(abs(r @ r - a).max())
print("OK" if err < 1e-12 else "BAD", f"max |R R - A| {err:.3g}, want 0")
