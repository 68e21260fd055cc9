"""matvec whose out= is also its vector input."""

import numpy as np

m = np.array([[2.0, 1], [0, 3]])
v = np.array([1.0, 4])
np.matvec(m, v, out=v)
print("OK" if v.tolist() == [6, 12] else "BAD", v.tolist(), "want [6.0, 12.0]")
