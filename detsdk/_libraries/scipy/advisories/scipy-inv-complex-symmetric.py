"""inv and solve of a complex matrix that is symmetric but not Hermitian."""

import numpy as np
from scipy import linalg

a = np.array([[4 + 1j, 1 + 1j], [1 + 1j, 3 - 2j]])
errs = [float(abs(a @ x - np.eye(2)).max()) for x in (linalg.inv(a), linalg.solve(a, np.eye(2)))]
print(
    "OK" if max(errs) < 1e-12 else "BAD",
    "max |A X - I|: inv {:.3g}, solve {:.3g}; want 0".format(*tuple(errs)),
)
